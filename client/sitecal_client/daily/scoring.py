"""Scoring listed patients so that one who fails costs the others nothing."""

import hashlib
import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sitecal_client.bags.features import FeatureSource
from sitecal_client.cases.cohort import Cohort, build_cohort
from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_client.daily.listing import Entry
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.patients import Patients, gather_patients
from sitecal_client.release.new_slides import embed_new_slides
from sitecal_client.release.release import Release
from sitecal_client.release.scoring import score_patients
from sitecal_client.release.scratch import scratch_bags
from sitecal_client.slides.folder import SlideFolder
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.errors import SitecalError

PATIENTS_AT_ONCE = 64
# Enough to repay loading the encoder, and few enough that a study's step need not wait long.
EMBEDDED_AT_ONCE = 8


class Stopped(Exception):
    """In the middle of embedding. Finished slides are kept."""


@dataclass(frozen=True)
class Scored:
    cohort: Cohort
    scores: Scores
    contents: list[str]  # change with a patient's rows and feature values, but not with a copy
    digests: Mapping[str, str]  # by slide
    tiles: int


@dataclass(frozen=True)
class Failed:
    patient: str
    faults: dict[str, str]  # by slide


@dataclass(frozen=True)
class Scorer:
    folder: SiteFolder
    settings: SiteSettings
    release: Release
    features: FeatureSource
    compute: AbstractContextManager[object]
    stop: threading.Event | None = None

    def score(self, entries: Mapping[str, Entry]) -> Iterator[Scored | Failed]:
        """Earlier patients never come after later ones, though a `Scored` is sorted by id."""
        waiting = list(entries.items())
        slides = self.features if isinstance(self.features, SlideFolder) else None
        size = EMBEDDED_AT_ONCE if slides else PATIENTS_AT_ONCE
        for batch in (waiting[start : start + size] for start in range(0, len(waiting), size)):
            yield from self._embedding(slides, batch) if slides else self._isolating(batch)

    def _embedding(
        self, slides: SlideFolder, batch: list[tuple[str, Entry]]
    ) -> Iterator[Scored | Failed]:
        patients = {slide: patient for patient, entry in batch for slide in entry.slides}
        extraction = self.release.pipeline.extraction
        try:
            bags = embed_new_slides(
                self.folder,
                extraction,
                slides,
                patients,
                compute=self.compute,
                progress=self._go_on,
            )
        except (OSError, Stopped):
            raise
        except Exception as error:
            known = isinstance(error, SitecalError)
            fault = str(error) if known else f"Embedding failed with {error!r}"
            for patient, entry in batch:
                if known or len(batch) == 1:
                    yield Failed(patient, dict.fromkeys(entry.slides, fault))
                else:
                    yield from self._embedding(slides, [(patient, entry)])
            return
        whole = {}
        for patient, entry in batch:
            if faults := {name: bags.faults[name] for name in entry.slides if name in bags.faults}:
                yield Failed(patient, faults)
            else:
                whole[patient] = entry
        yield from replace(self, features=bags).score(whole)

    def _go_on(self, doing: str, done: float) -> None:
        if self.stop and self.stop.is_set():
            raise Stopped

    def _isolating(self, batch: list[tuple[str, Entry]]) -> Iterator[Scored | Failed]:
        outcome = self._attempt(batch)
        if isinstance(outcome, Scored):
            yield outcome
        elif half := len(batch) // 2:
            yield from self._isolating(batch[:half])
            yield from self._isolating(batch[half:])
        else:
            yield self._blame(*batch[0], outcome)

    def _blame(self, patient: str, entry: Entry, fault: str) -> Failed:
        faults = {}
        for slide in entry.slides if len(entry.slides) > 1 else ():
            if isinstance(alone := self._attempt([(patient, replace(entry, slides=[slide]))]), str):
                faults[slide] = alone
        return Failed(patient, faults or dict.fromkeys(entry.slides, fault))

    def _attempt(self, batch: list[tuple[str, Entry]]) -> Scored | str:
        try:
            return self._score(dict(batch))
        except SitecalError as error:
            if isinstance(error.__cause__, OSError):  # this machine's fault, such as a full disk
                raise
            return " ".join(str(error).split())
        except OSError:
            raise
        except Exception as error:
            return f"Predicting failed with {type(error).__name__}: {error}"

    @contextmanager
    def gathered(self, entries: Mapping[str, Entry]) -> Iterator[Patients]:
        study = self.release.manifest.study.for_new_patients
        frame = pd.DataFrame(
            {"patient": patient, "slide": slide}
            | {GROUP_PREFIX + group: entry.level for group in study.groups}
            for patient, entry in entries.items()
            for slide in entry.slides
        )
        listed = build_cohort(frame, study, words=self.settings.words)
        with scratch_bags(self.folder) as bags:
            patients = gather_patients(listed, self.features, self.settings, store_folder=bags)
            if patients.missing_slides:
                raise SitecalError("A slide has no features.")
            yield patients

    def _score(self, entries: dict[str, Entry]) -> Scored:
        study, key = self.release.manifest.study.for_new_patients, self.folder.split_key()
        with self.gathered(entries) as patients, self.compute:
            listed, rows = patients.cohort, np.arange(len(patients.cohort))
            scores = score_patients(self.release.pipeline, study, patients, rows, key)
        store, contents = patients.store, []
        for patient, own in zip(listed.patients, map(list, patients.bags), strict=True):
            facts = json.dumps([entries[patient].site, entries[patient].level]).encode()
            values = store.means[own].tobytes() + store.mean_squares[own].tobytes()
            contents.append(hashlib.sha256(facts + values).hexdigest())
        return Scored(
            listed, scores, contents, patients.slide_digests, tiles=int(store.offsets[-1])
        )
