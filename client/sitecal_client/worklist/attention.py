"""Computing a slide's attention with the frozen pipeline. It leaves the GPU to other work."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sqlalchemy import select

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.bags.bag import BadBag, Bag
from sitecal_client.bags.coordinates import Layout, read_layout
from sitecal_client.bags.folder import FeatureFolder
from sitecal_client.bags.hdf5 import open_hdf5
from sitecal_client.bags.source import look_of
from sitecal_client.daily.cases import Case
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import Decision, cases
from sitecal_client.embedding.bag_file import BagRecord, read_record
from sitecal_client.models.head import build_head
from sitecal_client.models.weights import load_flat_weights
from sitecal_client.release.kept_bags import KeptBags
from sitecal_client.release.pipeline import Pipeline, load_pipeline
from sitecal_client.training.feed import Standardiser
from sitecal_shared.arrays import Floats
from sitecal_shared.errors import SitecalError

FOREMOST = 5


class NoMap(Exception):
    """Why, in a sentence."""


@dataclass(frozen=True)
class Attention:
    file: Path  # of the slide's features
    layout: Layout
    shares: Floats  # of each tile; they sum to 1
    record: BagRecord | None  # if sitecal made the bag

    @property
    def foremost(self) -> list[int]:
        """The tiles with most attention, in falling order."""
        return [int(tile) for tile in np.argsort(-self.shares, kind="stable")[:FOREMOST]]


class AttentionMaps:
    """One map at a time, and nothing is written, so there is nothing to erase."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._busy = threading.Lock()
        self._indexed: tuple[Path, FeatureFolder] | None = None

    def of(self, case: Case, slide: str) -> Attention:
        """Raises `NoMap`."""
        if case.decision is Decision.AUDIT:
            raise NoMap("The map is hidden until a pathologist records a diagnosis.")
        if not case.prediction:
            raise NoMap("This case is unprocessed, so it has no map.")
        with self._busy:
            digest = case.prediction.model.partition("/")[2]
            pipeline = load_pipeline(self._store.folder.pipelines, digest)
            try:
                file, bag = self._as_predicted(case, slide, pipeline)
                if not (layout := read_layout(file, bag.tiles)):
                    raise NoMap("This slide’s feature file has no tile coordinates to draw on.")
                shares = tile_shares(pipeline, bag)
            except BadBag as fault:
                raise NoMap(f"This slide has no map, since it has {fault}.") from fault
        if shares is None:
            raise NoMap("This study’s model has no attention: every tile counts alike.")
        record = None
        with suppress(SitecalError):
            record = read_record(file)
        return Attention(file, layout, shares, record)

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


@torch.no_grad()
def tile_shares(pipeline: Pipeline, bag: Bag) -> Floats | None:
    """None if the head has no attention."""
    head = build_head(pipeline.model, width=bag.width, classes=len(pipeline.classes), seed=0)
    load_flat_weights(head, pipeline.weights)
    adapter = Adapter.from_arrays(pipeline.adapter) if pipeline.adapter else torch.nn.Identity()
    standardise = Standardiser(pipeline.mean, pipeline.scale)

    def pieces() -> Iterator[torch.Tensor]:
        for block in bag.blocks():
            # Predictions are made from a half-precision copy.
            stored = block.astype(np.float16).astype(np.float64)
            yield adapter(torch.from_numpy(standardise(stored)).float())

    shares = head.pooling.attention(pieces())
    return None if shares is None else shares.double().numpy()
