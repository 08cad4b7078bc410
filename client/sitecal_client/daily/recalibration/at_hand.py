"""Reading earlier patients again. A site keeps no copy of their features, so some may be gone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
from sqlalchemy import select

from sitecal_client.bags.features import FeatureSource
from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_client.daily.inbox import Inbox
from sitecal_client.daily.listing import Entry
from sitecal_client.daily.records import chunks
from sitecal_client.daily.scoring import Scored, Scorer
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import cases, predicted_cases, predictions
from sitecal_client.patients import Patients, site_features
from sitecal_client.release.basis import Basis
from sitecal_client.release.kept_bags import KeptBags
from sitecal_client.release.new_slides import NewBags
from sitecal_client.release.release import Release
from sitecal_client.slides.folder import SlideFolder
from sitecal_client.stages.saved import load_opened

Entries = dict[str, Entry]


class AtHand:
    """The study's patients are in the site's features, and arrivals where they were watched."""

    def __init__(self, store: Store, release: Release) -> None:
        self._store, self._folder, self._release = store, store.folder, release
        self._settings = store.folder.settings()
        self._listed: Mapping[str, Entry] = {}
        self._watched: FeatureSource | None = None
        if self._settings.watch:
            inbox = Inbox(self._folder, self._settings, self._settings.watch, release)
            inbox.refresh()
            self._listed, self._watched = inbox.listing.entries, inbox.features

    def rescored(self, basis: Basis, release: Release) -> Basis:
        """By that release's pipeline, less those who can no longer be read."""
        sources = []
        if not basis.audited.all():
            sources.append(self.studied(list(basis.patients[~basis.audited])))
        if basis.audited.any():
            patients = list(basis.patients[basis.audited])
            sources.append(found := self.arrived(patients))
            if isinstance(self._watched, SlideFolder):  # as after a change of encoder
                rest = [name for name in patients if name not in found[1]]
                sources.append((self._watched, {n: e for n in rest if (e := self._whole(n))}))
        index, result = pd.Index(basis.patients), basis.take(np.zeros(len(basis), np.bool_))
        for features, entries in sources:
            for outcome in self._scorer(features, release).score(entries):
                if isinstance(outcome, Scored):
                    rows = index.get_indexer(pd.Index(outcome.cohort.patients))
                    scores = replace(outcome.scores, labels=basis.scores.labels[rows])
                    flags = basis.audited[rows], basis.contributed[rows]
                    result = result.joined(Basis(basis.patients[rows], scores, *flags))
        return result

    @contextmanager
    def gathered(self, features: FeatureSource, entries: Entries) -> Iterator[Patients | None]:
        """Those who can be read, without their labels."""
        scorer = self._scorer(features, self._release)
        outcomes = (outcome for outcome in scorer.score(entries) if isinstance(outcome, Scored))
        whole = {name: entries[name] for outcome in outcomes for name in outcome.cohort.patients}
        with scorer.gathered(whole) if whole else nullcontext() as patients:
            yield patients

    def studied(self, patients: list[str]) -> tuple[FeatureSource, Entries]:
        manifest = self._release.manifest
        study, group = self._folder.study(manifest.study_id), manifest.study.calibration.group
        entries: Entries = {}
        if opened := load_opened(study):
            rows = pd.read_parquet(study.cases)
            rows = rows[rows["patient"].isin(patients) & ~rows["slide"].isin(opened.missing_slides)]
            for patient, own in rows.groupby("patient"):
                level = max(own[GROUP_PREFIX + group]) if group else ""
                entries[str(patient)] = Entry(list(dict.fromkeys(own["slide"])), level=level)
        return site_features(self._folder, self._settings), entries

    def arrived(self, patients: list[str]) -> tuple[FeatureSource, Entries]:
        """A patient who has left the list is read as they were predicted."""
        kept, extraction = KeptBags(self._folder), self._release.pipeline.extraction
        features = None if isinstance(self._watched, SlideFolder) else self._watched
        bags, entries = NewBags("the site's embedded slides"), {}
        with self._store.reading() as connection:
            known = select(cases.c.patient, cases.c.inputs, predictions.c.model)
            known = known.select_from(predicted_cases)
            rows = [
                row
                for some in chunks(patients)
                for row in connection.execute(known.where(cases.c.patient.in_(some)))
            ]
        study = self._release.manifest.study
        for patient, inputs, model in rows:
            looks = inputs["slides"] if inputs else {}
            entry = self._whole(patient)
            # Another study's thresholds may have gone by another group.
            same_group = model.startswith(self._release.manifest.study_id)
            if (
                patient not in self._listed
                and looks
                and (same_group or not study.calibration.group)
            ):
                entry = Entry(list(looks), *inputs["facts"])
            if entry is None:
                continue
            if features is None:
                files = {
                    s: kept.bag(extraction, patient, s, looks.get(s, "")) for s in entry.slides
                }
                if not all(file.exists() for file in files.values()):
                    continue
                bags.files |= files
            entries[patient] = entry
        return features or bags, entries

    def _whole(self, patient: str) -> Entry | None:
        entry = self._listed.get(patient)
        return entry if entry and entry.slides and not entry.fault else None

    def _scorer(self, features: FeatureSource, release: Release) -> Scorer:
        return Scorer(self._folder, self._settings, release, features, nullcontext())
