"""Whom a site may recalibrate on, and whether they are enough."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Row, func, select

from sitecal_client.daily.drift import latest_alarm
from sitecal_client.daily.tables import UNOBTAINABLE, Audit, cases, predicted_cases, predictions
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import Basis, load_basis
from sitecal_client.release.manifest import Manifest, load_issue
from sitecal_client.release.usage import load_usage
from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.gate import Gate
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Scores
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.conformal.tuning import Tuning
from sitecal_shared.study import Study

# The fewest patients of whom two are set aside, so that no one outlier sets the cut-off.
NEW_GATE_FROM = 39
MOST_TO_READAPT = 256


@dataclass(frozen=True)
class Pool:
    basis: Basis
    after_alarm: int
    starts_afresh: bool  # an alarm has suspended the release
    by_other_model: frozenset[str]  # whose scores must be made again
    held_back: int  # diagnosed, but behind an audit that is not
    unobtainable: int

    def without(self, patients: Iterable[str]) -> Self:
        kept = ~pd.Index(self.basis.patients).isin(list(patients))
        return replace(self, basis=self.basis.take(kept))

    def tuning(self, manifest: Manifest) -> Tuning:
        """With the gate that applies, or none where these patients are to set it.

        A gate from before an alarm may refuse everyone who comes now. But one set by a few new
        patients rests on the farthest of them, and can let in other diseases. So the old one stays
        until they are many. That depends on their number alone, which keeps the guarantee.
        """
        tuning, gate = manifest.of_sets.tuning, manifest.of_sets.gate
        if not (self.starts_afresh or (gate and gate.source == "earlier")):
            return tuning
        if gate is None or self._in_domain >= NEW_GATE_FROM:
            return tuning.with_gate(None)
        # Rounded, so that it is nobody's own distance.
        return tuning.with_gate(Gate(cutoff=float(f"{gate.cutoff:.4g}"), source="earlier"))

    def patients_needed(self, manifest: Manifest) -> int:
        """How many more, with one of the study's diagnoses, a guarantee takes."""
        study, tuning = manifest.study, self.tuning(manifest)
        floors = manifest.floors_at(study.calibration.alpha)
        guarantee = conformalize(self.basis.scores, study, floors, tuning).guarantee
        needed, in_domain = guarantee.patients_needed, self._in_domain
        # With the bare minimum there would be no domain check, just when it is most needed.
        with_a_gate = fewest_patients(study.calibration) + 1
        if guarantee.gate == "earlier":
            at_this_rate = math.ceil(needed * (in_domain + 1) / (guarantee.patients + 1))
            return min(at_this_rate, max(NEW_GATE_FROM, with_a_gate) - in_domain)
        if self.starts_afresh and study.calibration.gate:
            return max(needed, with_a_gate - in_domain)
        return needed

    @property
    def _in_domain(self) -> int:
        return int((self.basis.scores.labels >= 0).sum())


def gather_pool(connection: Connection, folder: SiteFolder, manifest: Manifest) -> Pool:
    alarm = latest_alarm(connection)
    afresh = alarm is not None and alarm.id > manifest.after_alarm
    is_recent = cases.c.arrival > (alarm.arrival if alarm else 0)
    first_pending = connection.scalar(
        select(func.min(cases.c.arrival)).where(is_recent, cases.c.audit == Audit.PENDING)
    )
    answered = [
        row
        for row in connection.execute(
            select(predictions, *cases.c["patient", "arrival", "diagnosis", "consecutive"])
            .select_from(predicted_cases)
            .where(is_recent, cases.c.audit == Audit.ANSWERED)
            .order_by(cases.c.arrival)
        )
        if row.probabilities.keys() == set(manifest.study.classes)
    ]
    # Hard cases take longest to diagnose, so the quick answers alone would flatter the model.
    in_turn = [
        row
        for row in answered
        if row.consecutive or first_pending is None or row.arrival < first_pending
    ]
    diagnosed = [row for row in in_turn if row.diagnosis != UNOBTAINABLE]

    earlier = load_basis(folder, manifest.name)
    from_study = earlier.take(~earlier.audited & (not afresh))
    basis, stale = _with_known_scores(_audited(diagnosed, manifest), diagnosed, earlier, manifest)
    basis = from_study.joined(basis)
    # The anchor has a say in which adapters are applied, and so have the patients who shaped it.
    anchor = load_issue(folder, manifest.name).lineage.anchor
    for digest in filter(None, (manifest.pipeline_sha256, anchor)):
        usage = load_usage(folder.usage(digest), list(basis.patients))
        basis = basis.take(~usage["shaped"].to_numpy())
    return Pool(
        basis=basis,
        after_alarm=alarm.id if alarm else 0,
        starts_afresh=afresh,
        by_other_model=frozenset(stale.intersection(basis.patients[basis.audited])),
        held_back=len(answered) - len(in_turn),
        unobtainable=len(in_turn) - len(diagnosed),
    )


def is_watchable(study: Study) -> bool:
    return not (
        study.model.locked or study.model.backbone or study.model.segments or study.of_items
    )


def undiagnosed_arrivals(connection: Connection) -> list[str]:
    """The latest since any alarm who may be adapted on. No score or decision chooses them."""
    alarm = latest_alarm(connection)
    latest = (
        select(cases.c.patient)
        .where(cases.c.arrival > (alarm.arrival if alarm else 0))
        .where(cases.c.audit.is_(None), cases.c.hold.is_(None))
        .order_by(cases.c.arrival.desc())
    )
    return list(connection.scalars(latest.limit(MOST_TO_READAPT)))


def _with_known_scores(
    audited: Basis, rows: Sequence[Row[Any]], earlier: Basis, manifest: Manifest
) -> tuple[Basis, set[str]]:
    """Another model predicted some. This release may have scored them again; the rest are stale."""
    stale = np.array([row.model != manifest.model for row in rows], np.bool_)
    if not stale.any():
        return audited, set()
    known = pd.Index(earlier.patients).get_indexer(pd.Index(audited.patients))
    reused = stale & (known >= 0)
    both = Scores.joined([audited.scores, earlier.scores])
    scores = both.take(np.where(reused, len(audited) + known, np.arange(len(audited))))
    scores = replace(scores, labels=audited.scores.labels)
    return replace(audited, scores=scores), set(audited.patients[stale & ~reused])


def _audited(rows: Sequence[Row[Any]], manifest: Manifest) -> Basis:
    classes = manifest.study.classes
    codes = {name: code for code, name in enumerate(classes)}
    probabilities = [[row.probabilities[name] for name in classes] for row in rows]
    scores = Scores(
        probabilities=np.array(probabilities, np.float64).reshape(len(rows), len(classes)),
        labels=np.array([codes.get(row.diagnosis, OUT_OF_DOMAIN) for row in rows], np.int64),
        ood=np.array([row.ood_score for row in rows], np.float64),
        noise=np.array([row.noise for row in rows], np.float64),
        level=np.array([row.level * (row.model == manifest.model) for row in rows], np.int64),
        epistemic=np.array([row.epistemic for row in rows], np.float64),
        aleatoric=np.array([row.aleatoric for row in rows], np.float64),
    )
    return Basis.of([row.patient for row in rows], scores, audited=True, contributed=False)
