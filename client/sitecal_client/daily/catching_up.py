"""Showing a release's drift monitor the patients who arrived while another release was in use."""

from sqlalchemy import Connection, func, select

from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.daily.drift import RunningMonitor, suspending_alarm
from sitecal_client.daily.tables import cases, drift_points
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import Manifest, load_issue, load_manifest, release_names


def catch_up(connection: Connection, folder: SiteFolder, manifest: Manifest) -> None:
    """The monitor ends as if its release had been in use since it was issued, and may alarm."""
    if manifest.study.model.segments or suspending_alarm(connection, manifest):
        return
    others = (load_manifest(folder, name) for name in release_names(folder))
    comparable = {other.series for other in others if _same_distances(manifest, other)}
    points = drift_points.c
    missed = connection.execute(
        select(*cases.c["id", "patient", "arrival"], func.min(points.ood_score).label("ood"))
        .join_from(drift_points, cases, cases.c.id == points.case_id)
        .where(points.release.in_(comparable))
        .group_by(cases.c.id)
        .having(func.min(points.time) > load_issue(folder, manifest.name).time)
        .having(~func.max(points.release == manifest.series))
        .order_by(cases.c.arrival)
    ).all()
    calibrated = set(load_basis(folder, manifest.name).patients)
    if not (missed := [case for case in missed if case.patient not in calibrated]):
        return
    noises = keyed_uniform(folder.split_key(), [case.patient for case in missed], "drift")
    monitor = RunningMonitor(folder)
    monitor.resume(connection, manifest)
    for case, noise in zip(missed, noises.tolist(), strict=True):
        if monitor.observe(
            connection, case_id=case.id, arrival=case.arrival, ood=case.ood, noise=noise
        ):
            return


def _same_distances(one: Manifest, other: Manifest) -> bool:
    """The Mahalanobis distance is read before the adapter, and the other scores after it."""
    before_adapter = one.study.calibration.ood_score == "mahalanobis"
    return one.model == other.model or (before_adapter and one.study_id == other.study_id)
