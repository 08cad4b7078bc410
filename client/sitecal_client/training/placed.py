"""What a head needs of a cohort's bags beyond their values: a bounded length, or coordinates."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import tee

import numpy as np
import torch

from sitecal_client.bags.bag import BadBag
from sitecal_client.bags.coordinates import read_layout
from sitecal_client.bags.store import BagStore, refusal
from sitecal_client.models.batch import Batch, Origin
from sitecal_client.training.feed import Feed, Standardiser
from sitecal_client.training.hardware import Arithmetic
from sitecal_client.training.selection import Selection
from sitecal_shared.arrays import Singles
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.limits import MAX_SEQUENCE_TILES
from sitecal_shared.settings.heads import HEADS
from sitecal_shared.settings.model import ModelSettings


class PlacedFeed(Feed):
    """Its batches say where their tiles lie."""

    def __init__(self, store: BagStore, standardiser: Standardiser, device: torch.device) -> None:
        super().__init__(store.tiles, standardiser, device)
        self._places = tile_places(store)
        self._scale = torch.tensor(standardiser.scale, dtype=torch.float32, device=device)

    def batches(self, selections: Iterable[Selection], arithmetic: Arithmetic) -> Iterator[Batch]:
        ahead, behind = tee(selections)
        for batch, chosen in zip(super().batches(ahead, arithmetic), behind, strict=True):
            places = torch.from_numpy(self._places[chosen.rows]).to(self._device)
            yield replace(batch, origin=Origin(places, self._mean, self._scale))


def feed_for(
    model: ModelSettings, store: BagStore, standardiser: Standardiser, device: torch.device
) -> Feed:
    _require_short_enough(model, store)
    if model.slide_encoder:
        return PlacedFeed(store, standardiser, device)
    return Feed(store.tiles, standardiser, device)


def require_suited(model: ModelSettings, store: BagStore) -> None:
    """Refuses now what `feed_for` would refuse later."""
    _require_short_enough(model, store)
    if model.slide_encoder:
        tile_places(store)


def tile_places(store: BagStore) -> Singles:
    """The column and row, in tiles, of each of the store's tiles."""
    places, lengths = np.zeros((len(store.tiles), 2), np.float32), np.diff(store.offsets)
    faults = {}
    for slide, first, length in zip(store.slides, store.offsets, lengths, strict=False):
        file = store.source.file(slide) if store.source else None
        try:
            layout = read_layout(file, length) if file else None
        except BadBag as fault:
            faults[slide] = str(fault)
            continue
        if layout:
            # Rounded from the first tile, so that coordinates a pixel out keep their places.
            corner = layout.corners.min(axis=0)
            steps = np.rint((layout.corners - corner) / layout.side)
            places[first : first + length] = steps + np.floor(corner / layout.side + 1e-3)
        elif length > 1 or store.record.bags == "one vector for each slide":
            faults[slide] = "no tile coordinates, which the slide-encoder head needs"
    if faults:
        raise refusal(faults, store.slides)
    return places


def _require_short_enough(model: ModelSettings, store: BagStore) -> None:
    if not HEADS[model.head].holds_whole_slide:
        return
    too_long = np.flatnonzero(np.diff(store.offsets) > MAX_SEQUENCE_TILES)
    if len(too_long):
        raise SitecalError(
            f"The {model.head} head holds a whole slide at once, so it takes at most "
            f"{MAX_SEQUENCE_TILES:,} tiles of each. These have more: "
            f"{listing([store.slides[row] for row in too_long])}. Extract them with fewer tiles, "
            "remove them from the case table, or use another head."
        )
