"""A release: one frozen pipeline with one calibration. It never changes."""

from dataclasses import dataclass

from sitecal_client.folder import SiteFolder
from sitecal_client.release.pipeline import Pipeline, load_pipeline
from sitecal_client.release.sealed import digest_of, manifest_bytes, seal, short, unseal
from sitecal_shared.conformal.calibration import Calibration
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import Document
from sitecal_shared.study import Study

CERTIFICATE = "calibration-certificate.txt"
CURRENT = "current"


class Manifest(Document):
    site: str
    study_id: str
    study: Study
    sites: tuple[str, ...]  # on the study's roster
    pipeline_sha256: str
    calibration: Calibration

    @property
    def name(self) -> str:
        return short(digest_of(manifest_bytes(self)))


@dataclass(frozen=True)
class Release:
    name: str
    manifest: Manifest
    pipeline: Pipeline


def publish_release(folder: SiteFolder, manifest: Manifest, certificate: str) -> None:
    seal(folder.releases, manifest, {CERTIFICATE: certificate.encode()})
    write_bytes(folder.releases / CURRENT, f"{manifest.name}\n".encode())


def load_release(folder: SiteFolder, name: str | None = None) -> Release:
    """The named release, or the current one. Refused if any part differs from what was frozen."""
    names = sorted(path.name for path in folder.releases.glob("[0-9a-f]*") if path.is_dir())
    if not names:
        raise SitecalError(f"{folder.root} has no release yet. Finish a study first.")
    current = folder.releases / CURRENT
    if name is None and current.exists():
        name = current.read_text(encoding="ascii", errors="replace").strip()
    if name not in names:
        raise SitecalError(
            f"{folder.root} has no release {name!r}. Name one with --release: {listing(names)}."
        )
    manifest = unseal(folder.releases, name, Manifest)
    return Release(name, manifest, load_pipeline(folder.pipelines, manifest.pipeline_sha256))
