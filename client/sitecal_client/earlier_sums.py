"""Whom this site's sums were over, so that no two can be subtracted to leave a site or a patient.

Patients are kept as keyed hashes, which stay here.
"""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sitecal_client.cases.cohort import Cohort
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import SiteFolder
from sitecal_shared.arrays import Ints
from sitecal_shared.errors import listing
from sitecal_shared.metrics.rates import MIN_PATIENTS
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.storage.documents import Document, load_document, save_document

_DIGITS = 16


class Summed(Document):
    holding: Holding
    sites: tuple[str, ...]
    patients: dict[str, str]  # the hash of each one's id, and of their slides and labels


class EarlierSums:
    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder.sums
        self._keyed_hash = Forgotten(folder).keyed_hash

    def describe(
        self, holding: Holding, sites: tuple[str, ...], cohort: Cohort, rows: Ints
    ) -> Summed:
        facts = defaultdict(list)
        for row in np.flatnonzero(cohort.whole_patients(rows)):
            item = sorted(cohort.slides[row]), cohort.label_names[row]
            facts[cohort.patients[row]].append(repr(item))
        patients = {
            self._hash(patient): self._hash(patient, *sorted(own)) for patient, own in facts.items()
        }
        return Summed(holding=holding, sites=sites, patients=dict(sorted(patients.items())))

    def objection(self, coming: Mapping[Holding, Summed]) -> str | None:
        """What subtracting an earlier sum from one of these would reveal."""
        new = {holding: one for holding, one in coming.items() if not self._path(one).exists()}
        if Holding.TRAINING in new:
            # All that tuning patients add to depends on the model, which will be another.
            new = {h: one for h, one in new.items() if h not in (Holding.TUNING, Holding.GUARD)}
        for holding, now in new.items():
            for path in sorted(self._folder.glob(f"{holding}.*.json")):
                if found := _difference(load_document(path, Summed), now):
                    return found
        return None

    def record(self, *sums: Summed) -> None:
        self._folder.mkdir(exist_ok=True)
        for summed in sums:
            save_document(self._path(summed), summed)

    def erase(self, patient: str) -> None:
        """Only that someone was there remains, since their absence is what a sum would reveal."""
        theirs = self._hash(patient)
        for path in sorted(self._folder.glob("*.json")):
            summed = load_document(path, Summed)
            if summed.patients.pop(theirs, None):
                summed.patients[secrets.token_hex(_DIGITS // 2)] = ""
                self.record(summed)
                path.unlink()

    def _hash(self, *facts: str) -> str:
        return self._keyed_hash("summed", repr(facts))[:_DIGITS]

    def _path(self, summed: Summed) -> Path:
        digest = hashlib.sha256(summed.model_dump_json().encode()).hexdigest()[:_DIGITS]
        return self._folder / f"{summed.holding}.{digest}.json"


def _difference(before: Summed, now: Summed) -> str | None:
    changed = len({patient for patient, _ in before.patients.items() ^ now.patients.items()})
    if changed >= MIN_PATIENTS:
        return None
    if changed:
        return (
            f"This site has joined a sum over its {now.holding} patients before, and only "
            f"{changed} of them came, went or changed since. Subtracting the two sums could reveal "
            f"their labels and embeddings. Wait until {MIN_PATIENTS} or more differ, or go back to "
            "the earlier case table."
        )
    return (
        f"This site has joined a sum over the same {now.holding} patients, with sites that differ "
        f"by {listing(sorted(set(before.sites) ^ set(now.sites)))}. Subtracting the two sums would "
        "reveal their part."
    )
