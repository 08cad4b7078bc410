"""A cohort together with its bags."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from sitecal_client.bags.features import FeatureSource
from sitecal_client.bags.store import BagStore, pack
from sitecal_client.cases.cohort import Cohort
from sitecal_client.folder import SiteSettings
from sitecal_shared.arrays import Floats, Ints


@dataclass(frozen=True)
class Patients:
    cohort: Cohort  # those with features for at least one slide
    store: BagStore
    bags: tuple[tuple[int, ...], ...]  # each patient's rows of the store
    missing_slides: tuple[str, ...]
    without_features: tuple[str, ...]

    @cached_property
    def means(self) -> Floats:
        """Each patient's mean embedding, with every slide counting equally."""
        return self.by_patient(self.store.means)

    def by_patient(self, by_slide: Floats) -> Floats:
        starts = [rows[0] for rows in self.bags]
        slides = np.array([len(rows) for rows in self.bags])
        return np.asarray(np.add.reduceat(by_slide, starts) / slides[:, None])

    def ids(self, rows: Ints) -> list[str]:
        return [self.cohort.patients[row] for row in rows]

    def digest(self, rows: Ints) -> str:
        """Changes when these patients, their slides or their labels do."""
        cohort = self.cohort
        facts = [(cohort.patients[i], cohort.slides[i], cohort.label_names[i]) for i in rows]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def gather_patients(
    listed: Cohort, features: FeatureSource, settings: SiteSettings, *, store_folder: Path
) -> Patients:
    match = features.require_some(list(chain.from_iterable(listed.slides)))
    cohort = listed.without_slides(match.missing)
    slides = list(chain.from_iterable(cohort.slides))
    rows = iter(range(len(slides)))
    return Patients(
        cohort=cohort,
        store=pack(features, slides, store_folder, declared=settings.extraction),
        bags=tuple(tuple(islice(rows, len(own))) for own in cohort.slides),
        missing_slides=tuple(match.missing),
        without_features=tuple(sorted(set(listed.patients) - set(cohort.patients))),
    )
