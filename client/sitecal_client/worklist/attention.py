"""Computing a slide's maps with the frozen pipeline. It leaves the GPU to other work."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sqlalchemy import select

from sitecal_client.bags.bag import BadBag, Bag
from sitecal_client.bags.coordinates import Layout, read_layout
from sitecal_client.bags.folder import FeatureFolder
from sitecal_client.bags.hdf5 import open_hdf5
from sitecal_client.bags.source import look_of
from sitecal_client.daily.cases import Case
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import Decision, cases
from sitecal_client.embedding.bag_file import BagRecord, read_record
from sitecal_client.release.kept_bags import KeptBags
from sitecal_client.release.pipeline import Pipeline, load_pipeline
from sitecal_client.release.sealed import short
from sitecal_client.worklist.seen import SeenTiles
from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.errors import SitecalError

FOREMOST = 5


class NoMap(Exception):
    """Why, in a sentence."""


@dataclass(frozen=True)
class Reading:
    file: Path  # of the slide's features
    layout: Layout
    kept: Flags  # the other tiles were dropped as ambiguous
    # Of the kept tiles. Each is missing if the head has none, or it was not asked for.
    shares: Floats | None  # of attention; they sum to 1
    uncertainty: dict[str, Floats]  # by kind
    classes: int
    record: BagRecord | None  # if sitecal made the bag

    @property
    def foremost(self) -> list[int]:
        """The tiles with most attention, in falling order."""
        if self.shares is None:
            return []
        order = np.argsort(-self.shares, kind="stable")[:FOREMOST]
        return [int(tile) for tile in np.flatnonzero(self.kept)[order]]


class SlideMaps:
    """One map at a time, and nothing is written, so there is nothing to erase."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._busy = threading.Lock()
        self._indexed: tuple[Path, FeatureFolder] | None = None

    def of(
        self, case: Case, slide: str, *, attention: bool = True, uncertainty: bool = True
    ) -> Reading:
        """Raises `NoMap`."""
        if case.decision is Decision.AUDIT:
            raise NoMap("The map is hidden until a pathologist records a diagnosis.")
        if not case.prediction:
            raise NoMap("This case is unprocessed, so it has no map.")
        with self._busy:
            digest = case.prediction.model.partition("/")[2]
            if not (self._store.folder.pipelines / short(digest)).exists():
                raise NoMap("The online update that predicted this case is no longer kept.")
            pipeline = load_pipeline(self._store.folder.pipelines, digest)
            try:
                file, bag = self._as_predicted(case, slide, pipeline)
                layout = read_layout(file, bag.tiles)
                if not layout and bag.tiles == 1:
                    raise NoMap("This slide has only one tile, so there is nothing to map.")
                if not layout:
                    raise NoMap("This slide’s feature file has no tile coordinates to draw on.")
                seen = SeenTiles(pipeline, bag)
                shares = seen.attention() if attention else None
                by_kind = seen.uncertainty() if uncertainty else {}
            except BadBag as fault:
                raise NoMap(f"This slide has no map, since it has {fault}.") from fault
        record = None
        with suppress(SitecalError):
            record = read_record(file)
        return Reading(file, layout, seen.kept, shares, by_kind, len(pipeline.classes), record)

    def _as_predicted(self, case: Case, slide: str, pipeline: Pipeline) -> tuple[Path, Bag]:
        with self._store.reading() as connection:
            inputs = connection.scalar(select(cases.c.inputs).filter_by(id=case.id))
        look = inputs["slides"].get(slide, "") if inputs else ""
        kept = KeptBags(self._store.folder).bag(pipeline.extraction, case.patient, slide, look)
        if kept.exists():
            return kept, open_hdf5(kept)
        features = self._watched_features(slide, look)
        file = features.locate(slide)
        assert file
        return file, features.open(slide)

    def _watched_features(self, slide: str, look: str) -> FeatureFolder:
        """Listing a large folder is slow, so the last listing serves if it has the same file."""
        folder = self._store.folder
        if not (watch := folder.settings().watch):
            raise NoMap("site.toml has no [watch], which says where the features are.")
        if (root := folder.root / watch.features).is_file():
            raise NoMap("The features are one vector for each slide, with no tiles to draw.")
        for afresh in (False, True):
            with suppress(SitecalError, KeyError):
                if afresh:
                    self._indexed = root, FeatureFolder(root)
                if self._indexed and self._indexed[0] == root:
                    features = self._indexed[1]
                    if look_of(features, slide) == look:
                        return features
        raise NoMap("This slide’s features have been moved or changed since the prediction.")
