"""Keeping a site's folder from growing with every online update. The caller holds its lock."""

import shutil

from safetensors import safe_open

from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import basis_file
from sitecal_client.release.manifest import (
    current_name,
    load_issue,
    load_manifest,
    release_names,
)
from sitecal_client.release.pipeline import TENSORS
from sitecal_client.release.sealed import short

UPDATES_KEPT = 10


def remove_old_updates(folder: SiteFolder) -> None:
    """A release that a study or an operator made always stays."""
    updates = [name for name in release_names(folder) if load_manifest(folder, name).updates]
    updates.sort(key=lambda name: load_issue(folder, name).time)
    for name in set(updates[:-UPDATES_KEPT]) - {current_name(folder)}:
        remove_release(folder, name)
    remove_unreleased_adapters(folder)


def remove_release(folder: SiteFolder, name: str) -> None:
    # Renamed first, so that a crash leaves a draft and not half a release.
    shutil.rmtree((folder.releases / name).rename(folder.releases / f".{name}.part"))
    basis_file(folder, name).unlink(missing_ok=True)


def remove_unreleased_adapters(folder: SiteFolder) -> None:
    """Pipelines that daily use made and no release has. A study may still need one of its own."""
    released = {
        short(load_manifest(folder, name).pipeline_sha256) for name in release_names(folder)
    }
    for path in list(folder.pipelines.glob(f"[0-9a-f]*/{TENSORS}")):
        if (name := path.parent.name) in released:
            continue
        with safe_open(path, "numpy") as tensors:
            parts = tensors.keys()
        if "replaced.bias" in parts:
            for usage in folder.usage(name).parent.glob(f"{name}*"):
                usage.unlink()
            shutil.rmtree(path.parent.rename(folder.pipelines / f".{name}.part"))
