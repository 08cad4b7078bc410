"""Replacing the releases that hold a forgotten patient's score or distance."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sqlalchemy import update

from sitecal_client.daily.recalibration.pruning import remove_release, remove_unreleased_adapters
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import predictions
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import basis_file, load_basis
from sitecal_client.release.manifest import (
    Manifest,
    current_name,
    load_issue,
    load_manifest,
    make_current,
    release_names,
)
from sitecal_client.release.pipeline import load_pipeline, save_pipeline
from sitecal_client.release.reissue import reissue
from sitecal_client.release.sealed import short
from sitecal_client.release.usage import read_usage
from sitecal_shared.conformal.tuning import UNTUNED
from sitecal_shared.storage.atomic import write_bytes


def usage_files(folder: SiteFolder) -> list[Path]:
    return sorted(folder.usage("*").parent.glob("*.parquet"))


def withdraw_releases(store: Store, patient: str) -> dict[str, str]:
    """Each withdrawn release's name, and its replacement's. Safe to run again after a crash."""
    folder = store.folder
    remove_unreleased_adapters(folder)
    manifests = [load_manifest(folder, name) for name in release_names(folder)]
    used = {
        path.stem: usage
        for path in usage_files(folder)
        if patient in (usage := read_usage(path)).index
    }
    released = {manifest.pipeline_sha256 for manifest in manifests}
    ungated = {
        digest: _without_gate(folder, digest, patient)
        for digest, usage in used.items()
        if usage["set_gate"][patient] and digest in released
    }
    replaced = {}
    # Oldest first, so that the replacements keep their order in time.
    for manifest in sorted(manifests, key=lambda one: load_issue(folder, one.name).time):
        anchor = load_issue(folder, manifest.name).lineage.anchor
        regated = manifest.pipeline_sha256 in ungated or anchor in ungated
        if regated or patient in load_basis(folder, manifest.name).patients:
            replaced[manifest.name] = _replace(store, manifest, patient, ungated)

    kept = release_names(folder)
    for path in basis_file(folder, "*").parent.glob("*.parquet"):
        if path.stem not in kept:
            path.unlink()
    for digest, usage in used.items():
        # A pipeline with no release belongs to a study that cannot go on without the patient.
        if digest in ungated or digest not in released:
            shutil.rmtree(folder.pipelines / short(digest), ignore_errors=True)
            folder.usage(digest).unlink()
        else:
            write_bytes(folder.usage(digest), usage.drop(patient).to_parquet())
    return replaced


def _without_gate(folder: SiteFolder, digest: str, patient: str) -> str:
    """The same model with no gate of its own, so that the calibration patients set one."""
    old = load_pipeline(folder.pipelines, digest)
    new = save_pipeline(folder.pipelines, replace(old, tuning=old.tuning.with_gate(None)))
    usage = read_usage(folder.usage(digest)).drop(patient).assign(set_gate=False)
    write_bytes(folder.usage(new), usage.to_parquet())
    return new


def _replace(store: Store, old: Manifest, patient: str, ungated: Mapping[str, str]) -> str:
    folder, pipeline = store.folder, ungated.get(old.pipeline_sha256)
    lineage = load_issue(folder, old.name).lineage
    if lineage.anchor and lineage.anchor in ungated:
        lineage = lineage.model_copy(update={"anchor": ungated[lineage.anchor]})
    basis = load_basis(folder, old.name)
    tuning = UNTUNED if old.study.model.segments else old.of_sets.tuning
    if pipeline and tuning.gate and tuning.gate.source == "tuning":
        tuning = tuning.with_gate(None)
    # In the same series, or erasing a patient would wipe the evidence of drift.
    changes = {"pipeline_sha256": pipeline or old.pipeline_sha256, "continues": old.series}
    new = reissue(
        folder,
        old.name,
        old.model_copy(update=changes),
        basis.take(basis.patients != patient),
        tuning=tuning,
        lineage=lineage,
        origin=f"Replaces release {old.name}, which was withdrawn when a patient was forgotten.",
    )
    with store.writing() as connection:
        if pipeline:  # a gate changes no score
            same = update(predictions).filter_by(model=old.model).values(model=new.manifest.model)
            connection.execute(same)
        if current_name(folder) == old.name:
            make_current(folder, new.name)
    remove_release(folder, old.name)
    return new.name
