"""A release: one frozen pipeline with one calibration. It never changes."""

from dataclasses import dataclass

from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import Basis, save_basis
from sitecal_client.release.certificate import certificate_text
from sitecal_client.release.manifest import (
    CERTIFICATE,
    ISSUE,
    Issue,
    Manifest,
    load_manifest,
    make_current,
)
from sitecal_client.release.pipeline import Pipeline, load_pipeline
from sitecal_client.release.sealed import manifest_bytes, seal
from sitecal_shared.errors import SitecalError


@dataclass(frozen=True)
class Release:
    name: str
    manifest: Manifest
    pipeline: Pipeline


def publish_release(folder: SiteFolder, release: Release, issue: Issue, basis: Basis) -> None:
    """It does not become current by this."""
    save_basis(folder, release.name, basis)
    certificate = certificate_text(release.manifest, release.pipeline, issue)
    files = {CERTIFICATE: certificate.encode(), ISSUE: manifest_bytes(issue)}
    seal(folder.releases, release.manifest, files)


def adopt_if_successor(folder: SiteFolder, manifest: Manifest) -> None:
    """A study about something else must not take over the site's daily work unasked."""
    try:
        current = load_manifest(folder)
    except SitecalError:
        make_current(folder, manifest.name)
        return
    old, new = current.study, manifest.study
    # A resumed study publishes again what the site may since have recalibrated.
    recalibrated = current.study_id == manifest.study_id and current.parent is not None
    # After a drift alarm, a study's own calibration patients no longer give a guarantee.
    if recalibrated or current.after_alarm:
        return
    if (old.name, set(old.classes)) == (new.name, set(new.classes)):
        make_current(folder, manifest.name)


def load_release(folder: SiteFolder, name: str | None = None) -> Release:
    """The named release, or the current one. Refused if any part differs from what was frozen."""
    manifest = load_manifest(folder, name)
    pipeline = load_pipeline(folder.pipelines, manifest.pipeline_sha256)
    return Release(manifest.name, manifest, pipeline)
