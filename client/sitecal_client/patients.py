"""A cohort together with the source of its scores."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.bags.features import FeatureSource, open_features
from sitecal_client.bags.store import BagStore, pack
from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.table import columns_of, read_cases
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.sources import Bags, Images, Regions, Source, Supplied
from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.roles import Role
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.study import Study


@dataclass(frozen=True)
class Patients:
    cohort: Cohort  # those with features for at least one slide
    source: Source
    missing_slides: tuple[str, ...]
    without_features: tuple[str, ...]

    @property
    def store(self) -> BagStore:
        return self._embedded.store

    @property
    def bags(self) -> tuple[tuple[int, ...], ...]:
        return self._embedded.rows

    @property
    def _embedded(self) -> Bags:
        assert isinstance(self.source, Bags), "only a study of embeddings has steps that read them"
        return self.source

    @cached_property
    def means(self) -> Floats:
        """Each patient's mean embedding, or descriptor of pixels. Slides count equally."""
        return self.by_patient(self._stored.store.means)

    @property
    def mean_squares(self) -> Floats:
        return self.by_patient(self._stored.store.mean_squares)

    @cached_property
    def slide_digests(self) -> dict[str, str]:
        """By slide. They rest on its values alone, so a renamed copy has the same."""
        if isinstance(self.source, Supplied):
            return {}
        store = self.source.store
        digests = (hashlib.sha256(mean.tobytes()).hexdigest()[:32] for mean in store.means)
        return dict(zip(store.slides, digests, strict=True))

    def bringing(self, digests: Collection[str]) -> Flags:
        """For each row of the cohort, whether its patient has one of these slides."""
        copies = {slide for slide, digest in self.slide_digests.items() if digest in digests}
        rows = np.flatnonzero([not copies.isdisjoint(own) for own in self.cohort.slides])
        return self.cohort.whole_patients(rows)

    @property
    def _stored(self) -> Bags | Images:
        assert isinstance(self.source, Bags | Images), "supplied probabilities have no embeddings"
        return self.source

    def by_patient(self, by_slide: Floats) -> Floats:
        starts = [rows[0] for rows in self._stored.rows]
        slides = np.array([len(rows) for rows in self._stored.rows])
        return np.asarray(np.add.reduceat(by_slide, starts) / slides[:, None])

    def ids(self, rows: Ints) -> list[str]:
        return [self.cohort.patients[row] for row in rows]

    def digest(self, rows: Ints) -> str:
        """Changes when these patients, their slides or their labels do."""
        cohort = self.cohort
        facts = [(cohort.patients[i], cohort.slides[i], cohort.label_names[i]) for i in rows]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def site_cases(folder: SiteFolder, settings: SiteSettings, study: Study) -> pd.DataFrame:
    """The table that site.toml names, less the patients whom the site has forgotten."""
    frame = read_cases(
        folder.root / settings.cases,
        slides=folder.root / settings.slides if settings.slides else None,
        columns=columns_of(folder.root / settings.cases, settings.columns),
        groups=list(study.groups),
        need_labels=settings.role != Role.PREDICT and settings.columns.label != "",
        items=study.of_items,
        masks=study.model.segments,
    )
    return Forgotten(folder).removed_from(frame)


def site_features(folder: SiteFolder, settings: SiteSettings) -> FeatureSource:
    if settings.features is None:
        raise SitecalError(
            'This study needs embeddings, and site.toml names none. Add features = "FOLDER".'
        )
    return open_features(folder.root / settings.features)


def site_input(folder: SiteFolder, settings: SiteSettings, model: ModelSettings) -> FeatureSource:
    """What this model reads."""
    if model.backbone is None:
        return site_features(folder, settings)
    from sitecal_client.pixels.folder import open_images  # OpenSlide is slow to import

    if (given := settings.images or settings.features) is None:
        raise SitecalError(
            'This study needs patches or slides, and site.toml names none. Add images = "FOLDER".'
        )
    return open_images(folder.root / given)


def gather_patients(
    listed: Cohort,
    features: FeatureSource,
    settings: SiteSettings,
    *,
    store_folder: Path,
    left_out: Sequence[str] = (),
    model: ModelSettings | None = None,
) -> Patients:
    """`left_out` names slides to count as missing, though their features may have come since."""
    match = features.require_some(list(chain.from_iterable(listed.slides)))
    missing = tuple(sorted({*match.missing, *left_out}))
    cohort = listed.without_slides(missing)
    slides = list(chain.from_iterable(cohort.slides))
    places = iter(range(len(slides)))
    rows = tuple(tuple(islice(places, len(own))) for own in cohort.slides)
    source: Source
    if model and model.segments:
        from sitecal_client.segmentation.store import pack_regions

        source = Regions(pack_regions(features, slides, store_folder), rows)
    elif model and model.backbone:
        from sitecal_client.pixels.tiles import pack_tiles  # timm takes seconds to import

        mpp = settings.embedding.mpp
        source = Images(pack_tiles(features, slides, store_folder, model.backbone, mpp=mpp), rows)
    else:
        source = Bags(pack(features, slides, store_folder, declared=settings.extraction), rows)
    return Patients(
        cohort=cohort,
        source=source,
        missing_slides=missing,
        without_features=tuple(sorted(set(listed.patients) - set(cohort.patients))),
    )
