"""Whom this site's sums were over, so that no two can be subtracted to leave a site or a patient.

Patients are kept as keyed hashes, which stay here.
"""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from sitecal_client.cases.cohort import Cohort
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import SiteFolder
from sitecal_shared.arrays import Ints
from sitecal_shared.errors import listing
from sitecal_shared.limits import MAX_TABLE_ROWS
from sitecal_shared.metrics.rates import MIN_PATIENTS
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.storage.documents import Document, load_document, save_document

_DIGITS = 16
# What these add to a sum depends on the model, so two sums subtract only if the same trained it.
OF_ONE_MODEL = (Holding.TUNING, Holding.GUARD)
_SPLITS = {Holding.STYLE: Holding.TRAINING, Holding.GUARD: Holding.TUNING}


class Summed(Document):
    holding: Holding
    sites: tuple[str, ...]
    patients: dict[str, str]  # the hash of each one's id, and of their slides and labels
    trained: str = ""  # a hash of the training patients, for a sum of one model


@dataclass(frozen=True)
class Objection:
    """What subtracting an earlier sum from a coming one would reveal."""

    holding: Holding
    changed: int = 0  # patients who came, went or changed
    forgotten: bool = False  # if one of those is, no consent covers it
    sites: tuple[str, ...] = ()  # that differ, where no patient does

    @property
    def needed(self) -> int:
        return MIN_PATIENTS - self.changed

    @property
    def kind(self) -> Holding:
        return _SPLITS.get(self.holding, self.holding)

    def in_words(self, study_id: str, more: str) -> str:
        kind = self.kind
        consent = f"To accept that risk: sitecal site approve {study_id} --allow-changed-cohort"
        if not self.changed:
            return (
                f"This site has joined a sum over the same {kind} patients, with sites that differ "
                f"by {listing(self.sites)}. Anyone with both studies' exports could subtract them, "
                f"and so read the part of those sites.{more} {consent}"
            )
        risk = (
            f"This site has joined a sum over its {kind} patients before, and only {self.changed} "
            "of them came, went or changed since. Anyone with both studies' exports could subtract "
            "them, and so read those patients' diagnoses."
        )
        add = f"add {self.needed} more {kind} patient(s) to the case table"
        again = "Then have the study submitted again."
        if self.forgotten:
            return (
                f"{risk} One has been forgotten, so no consent covers this. Have the study "
                "submitted again, and this site sets patients aside by itself. If it has too few "
                f"for that, first {add}.{more}"
            )
        return (
            f"{risk} To be safe, {add}, or take out {self.needed} of the unchanged ones, chosen at "
            f"random (splits.csv gives each one's split).{more} {again} {consent}"
        )


def refusal_in_words(objections: Sequence[Objection], study_id: str) -> str:
    """The first in full, and any other split that falls short, so that one cure serves."""
    first, others = objections[0], {one.kind: one.needed for one in objections if one.changed}
    if Holding.CALIBRATION in others:  # they are the held-out patients too
        others.pop(Holding.HELD_OUT, None)
    others.pop(first.kind, None)
    more = "".join(
        f" Its {kind} patients fall short too: {needed} more must differ."
        for kind, needed in others.items()
    )
    return first.in_words(study_id, more)


class EarlierSums:
    """As they were when first needed."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder.sums
        self._keyed_hash = Forgotten(folder).keyed_hash

    def describe(
        self, sites: Mapping[Holding, tuple[str, ...]], cohort: Cohort, held: Mapping[Holding, Ints]
    ) -> list[Summed]:
        """A sum for each holding in `sites`."""
        trained = self._hash(repr(self._patients(cohort, held[Holding.TRAINING])))
        return [
            Summed(
                holding=holding,
                sites=among,
                patients=self._patients(cohort, held[holding]),
                trained=trained if holding in OF_ONE_MODEL else "",
            )
            for holding, among in sites.items()
        ]

    def likely_sites(self, roster: Collection[str] | None) -> dict[Holding, tuple[str, ...]]:
        """For each kind of sum so far: those who joined it before, and any who are new."""
        joined: dict[Holding, set[str]] = defaultdict(set)
        for summed in self._sums.values():
            joined[summed.holding].update(summed.sites)
        known = set[str]().union(*joined.values())
        return {
            holding: tuple(sorted(set(roster or known) - (known - sites)))
            for holding, sites in joined.items()
        }

    def objections(self, coming: Iterable[Summed]) -> list[Objection]:
        """Those that no consent covers come first."""
        found = [one for now in coming for one in _objections(now, self._over(now.holding))]
        return sorted(found, key=lambda one: not one.forgotten)

    def trained_otherwise(
        self, sites: tuple[str, ...], cohort: Cohort, held: Mapping[Holding, Ints]
    ) -> bool:
        """Whether any study so far had other training patients or sites than these."""
        if not (earlier := self._over(Holding.TRAINING)):
            return False
        [now] = self.describe({Holding.TRAINING: sites}, cohort, held)
        return any(before != now for before in earlier)

    def salts(self, cohort: Cohort, rows: Ints, classes: int) -> list[int]:
        """A keyed hash of each class's patients, small enough to be summed as a count. A class
        keeps its weights until it changes, so that averaging several studies gains nothing."""
        by_class = (
            self._patients(cohort, rows[cohort.labels[rows] == at]) for at in range(classes)
        )
        hashes = (self._hash(repr(patients)) if patients else "0" for patients in by_class)
        return [int(digits, 16) % MAX_TABLE_ROWS for digits in hashes]

    def record(self, *sums: Summed) -> None:
        self._folder.mkdir(exist_ok=True)
        for summed in sums:
            save_document(self._path(summed), summed)

    def include(self, patient: str) -> bool:
        return any(self._hash(patient) in summed.patients for summed in self._sums.values())

    def erase(self, patient: str) -> None:
        """Only that someone was there remains, since their absence is what a sum would reveal."""
        theirs = self._hash(patient)
        for path, summed in self._sums.items():
            if summed.patients.pop(theirs, None):
                summed.patients[secrets.token_hex(_DIGITS // 2)] = ""
                self.record(summed)
                path.unlink()

    @cached_property
    def _sums(self) -> dict[Path, Summed]:
        return {path: load_document(path, Summed) for path in sorted(self._folder.glob("*.json"))}

    def _over(self, holding: Holding) -> list[Summed]:
        return [summed for summed in self._sums.values() if summed.holding is holding]

    def _patients(self, cohort: Cohort, rows: Ints) -> dict[str, str]:
        facts = defaultdict(list)
        for row in np.flatnonzero(cohort.whole_patients(rows)):
            item = sorted(cohort.slides[row]), cohort.label_names[row]
            facts[cohort.patients[row]].append(repr(item))
        hashes = ((self._hash(one), self._hash(one, *sorted(own))) for one, own in facts.items())
        return dict(sorted(hashes))

    def _hash(self, *facts: str) -> str:
        return self._keyed_hash("summed", repr(facts))[:_DIGITS]

    def _path(self, summed: Summed) -> Path:
        digest = hashlib.sha256(summed.model_dump_json().encode()).hexdigest()[:_DIGITS]
        return self._folder / f"{summed.holding}.{digest}.json"


def _objections(now: Summed, earlier: list[Summed]) -> list[Objection]:
    near, twins = [], []
    for before in (one for one in earlier if one.trained == now.trained):
        differing = before.patients.items() ^ now.patients.items()
        if not (changed := len({patient for patient, _ in differing})):
            twins.append(before.sites)
        elif changed < MIN_PATIENTS:
            near.append(Objection(now.holding, changed, any(not facts for _, facts in differing)))
    if not twins:
        return sorted(near, key=lambda one: one.changed)
    # These very patients were admitted before, but nobody may have been forgotten by then.
    near = [one for one in near if one.forgotten]
    if now.sites not in twins:
        near.append(Objection(now.holding, sites=tuple(sorted({*twins[0]} ^ {*now.sites}))))
    return near
