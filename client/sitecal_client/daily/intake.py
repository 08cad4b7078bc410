"""From scores to stored predictions: the one place where a patient arrives."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import Connection, insert, select, update

from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.daily.drift import RunningMonitor, suspending_alarm
from sitecal_client.daily.listing import Entry
from sitecal_client.daily.records import open_case, set_slides
from sitecal_client.daily.scoring import Scored
from sitecal_client.daily.tables import Audit, predictions, progress
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import load_basis
from sitecal_client.release.predictions import without_guarantee
from sitecal_client.release.release import Release
from sitecal_client.release.usage import read_usage, slides_that_shaped, studied_slides
from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.patients import Reason


@dataclass(frozen=True)
class Ready:
    """A patient whose slides are all complete."""

    entry: Entry
    inputs: dict[str, Any]


@dataclass(frozen=True)
class _Seen:
    """Patients, known by their ids or, under any names, by their slides' values."""

    patients: set[str]
    digests: set[str]

    def among(self, scored: Scored) -> Flags:
        return np.array(
            [
                patient in self.patients or any(scored.digests[s] in self.digests for s in slides)
                for patient, slides in zip(
                    scored.cohort.patients, scored.cohort.slides, strict=True
                )
            ]
        )


class Intake:
    def __init__(self, folder: SiteFolder, release: Release, *, audit_share: float) -> None:
        self.release, self._calibration = release, release.manifest.of_sets
        self._key = folder.split_key()
        self._audit_share = audit_share
        usage = read_usage(folder.usage(pipeline := release.manifest.pipeline_sha256))
        calibrated = set(load_basis(folder, release.name).patients)
        self._shaped = _Seen(
            set(usage.index[usage["shaped"]]), set(slides_that_shaped(folder, pipeline)["digest"])
        )
        self._calibrated = _Seen(calibrated, set(studied_slides(folder, calibrated)["digest"]))
        self._monitor = RunningMonitor(folder)

    def record(self, connection: Connection, scored: Scored, ready: Mapping[str, Ready]) -> None:
        """`ready` is in arrival order."""
        manifest, scores, ids = self.release.manifest, scored.scores, scored.cohort.patients
        elsewhere = [manifest.is_other_site(ready[patient].entry.site) for patient in ids]
        uncovered, calibrated = (
            self._shaped.among(scored) | elsewhere,
            self._calibrated.among(scored),
        )
        decisions = without_guarantee(self._calibration.predict(scores), uncovered)
        tie_breaks = keyed_uniform(self._key, ids, "drift")
        drawn = keyed_uniform(self._key, ids, "audit") < self._audit_share
        classes, series = np.array(manifest.study.classes), manifest.series
        self._monitor.resume(connection, manifest)
        suspended = suspending_alarm(connection, manifest) is not None
        arrivals = connection.execute(select(progress.c.arrivals)).scalar_one()

        rows = {patient: row for row, patient in enumerate(ids)}
        for patient, complete in ready.items():
            row, case = rows[patient], open_case(connection, patient)
            changes: dict[str, Any] = {"inputs": complete.inputs}
            distance = float(scores.ood[row])
            if not (case.prediction_id or uncovered[row] or calibrated[row]):
                arrivals += 1
                changes |= {"arrival": arrivals, "audit": Audit.PENDING if drawn[row] else None}
                suspended = suspended or self._monitor.observe(
                    connection,
                    case_id=case.id,
                    arrival=arrivals,
                    ood=distance,
                    noise=float(tie_breaks[row]),
                )
            # Files that were only copied, moved or restored leave the prediction as it is.
            if case.content != scored.contents[row]:
                withheld = suspended and decisions.passed[row]
                why = Reason.NO_GUARANTEE if withheld else str(decisions.reasons[row])
                by_class = dict(zip(manifest.study.classes, scores.probabilities[row], strict=True))
                prediction = {
                    "case_id": case.id,
                    "time": datetime.now(UTC),
                    "release": self.release.name,
                    "series": series,
                    "model": manifest.model,
                    "slides": complete.entry.slides,
                    "content": scored.contents[row],
                    "probabilities": by_class,
                    "labels": classes[decisions.sets[row]].tolist(),
                    "reason": why,
                    "ood_score": distance,
                    "epistemic": scores.epistemic[row],
                    "aleatoric": scores.aleatoric[row],
                    "noise": scores.noise[row],
                    "level": int(scores.level[row]),
                }
                added = connection.execute(insert(predictions), prediction).lastrowid
                changes.update(prediction_id=added, why=why)
                changes.update(probabilities=by_class, distance=distance)
            set_slides(connection, case, dict.fromkeys(complete.entry.slides), **changes)
        connection.execute(
            update(progress).values(arrivals=arrivals, tiles=progress.c.tiles + scored.tiles)
        )
