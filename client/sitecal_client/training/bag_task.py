"""The task for bags of embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from sitecal_client.bags.store import BagStore
from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.training.feed import Feed, Standardiser
from sitecal_client.training.hardware import (
    Arithmetic,
    fast_arithmetic,
    tiles_at_once,
)
from sitecal_client.training.placed import feed_for
from sitecal_client.training.selection import Selection, parts
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_client.training.slide_rows import AllRows
from sitecal_client.training.task import Adapter, Task, TileReader
from sitecal_shared.arrays import Ints
from sitecal_shared.settings.model import ModelSettings

QUICK_TILES = 1024


class BagTask(Task):
    def __init__(
        self,
        store: BagStore,
        patient_slides: Sequence[Sequence[int]],
        standardiser: Standardiser,
        *,
        model: ModelSettings,
        classes: int,
        training_patients: int = 1,
        device: torch.device | None = None,
    ) -> None:
        super().__init__(model, store, patient_slides, classes, training_patients, device)
        self._feed = feed_for(model, store, standardiser, self.device)
        self._most_tiles = tiles_at_once(self.device, store.width)
        # A linear probe sees only each slide's mean, so its training need read no tile.
        self._means: tuple[Feed, AllRows] | None = None
        if model.head == "linear":
            unchanged = Standardiser(np.zeros(store.width), np.ones(store.width))
            means = Feed(standardiser(store.means).astype(np.float16), unchanged, self.device)
            self._means = means, self._slides.rows(np.arange(len(store.offsets)))

    @property
    def trains_on_means(self) -> bool:
        return self._means is not None and self._rows is self._all_rows

    def keep_on_device(self) -> None:
        self._feed.start_upload()

    def numbers_per_patient(self, patients: Ints, tiles: int | None) -> float:
        taken = self._taken(self._slides.every(patients), tiles)
        return float(taken.sum() * self._width / max(len(taken), 1))

    def sample(self, patients: Ints, tiles: int | None, rng: np.random.Generator) -> Batch:
        chosen = self._rows.select(self._slides.one_each(patients, rng), tiles, rng)
        (batch,) = self._feed.batches([chosen], Arithmetic())
        return batch

    def batches(
        self,
        groups: Iterable[Ints],
        tiles: int | None,
        rng: np.random.Generator,
        arithmetic: Arithmetic,
    ) -> Iterator[Batch]:
        if self._means is None or not self.trains_on_means:
            return self._tile_batches(groups, tiles, rng, arithmetic)
        averaged = copy(self)
        averaged._feed, averaged._rows = self._means
        return averaged._tile_batches(groups, tiles, rng, arithmetic)

    def _tile_batches(
        self,
        groups: Iterable[Ints],
        tiles: int | None,
        rng: np.random.Generator,
        arithmetic: Arithmetic,
    ) -> Iterator[Batch]:
        # Graphs and the CPU's bfloat16 products are set up anew for each shape.
        few_shapes = self.device.type == "cuda" or arithmetic.dtype != torch.float32

        def selections() -> Iterator[Selection]:
            for patients in groups:
                slides = self._slides.one_each(patients, rng)
                for part in parts(self._taken(slides, tiles), self._most_tiles):
                    chosen = self._rows.select(slides[part], tiles, rng)
                    yield chosen.padded() if few_shapes else chosen

        return self._feed.batches(selections(), arithmetic)

    def tile_vectors(self, patients: Ints, tiles: int, rng: np.random.Generator) -> Iterator[Batch]:
        return self._tile_batches([patients], tiles, rng, Arithmetic())

    def _vectors(self, slide: Selection) -> Iterator[Tensor]:
        batches = self._feed.batches(slide.pieces(self._most_tiles), Arithmetic())
        return (batch.tiles for batch in batches)

    @torch.no_grad()
    def score(
        self,
        model: Head,
        patients: Ints,
        *,
        adapter: Adapter | None = None,
        quick: bool = False,
        on_tiles: TileReader | None = None,
    ) -> SlideLogits:
        slides, patient = self._slides.every(patients), self._slides.owners(patients)
        tiles = min(QUICK_TILES, self._most_tiles) if quick else None
        dtype = torch.float32
        if quick and self.device.type == "cpu":
            numbers = self.numbers_per_patient(patients, tiles)
            dtype = fast_arithmetic(self.device, batch_numbers=numbers, batches=1).dtype
        pooled = self._pooled(model, slides, tiles, dtype, adapter, on_tiles)
        return SlideLogits.of([model.output.predict(rows) for rows in pooled], patient)

    @torch.no_grad()
    def features(self, model: Head, patients: Ints) -> tuple[Tensor, Ints]:
        pooled = self._pooled(model, self._slides.every(patients), None, torch.float32, None, None)
        return torch.cat(list(pooled)), self._slides.owners(patients)

    def _pooled(
        self,
        model: Head,
        slides: Ints,
        tiles: int | None,
        dtype: torch.dtype,
        adapter: Adapter | None,
        on_tiles: TileReader | None,
    ) -> Iterator[Tensor]:
        """The slides' pooled vectors, a few at a time, and at least one matrix of them."""
        taken = self._taken(slides, tiles)
        runs = list(parts(taken, self._most_tiles))
        chosen = (self._rows.select(slides[run], tiles, None) for run in runs)
        pieces = chain.from_iterable(whole.pieces(self._most_tiles) for whole in chosen)
        # The CPU keeps nearly 1 MB for each shape of a bfloat16 product that it has seen.
        few_shapes = pieces if dtype == torch.float32 else map(Selection.padded, pieces)
        batches = self._feed.batches(few_shapes, Arithmetic())
        if not runs:
            yield torch.empty((0, model.pooling.features), device=self.device)

        read: set[int] = set()

        def next_batch(run: slice) -> Batch:
            batch = next(batches)
            adapted = batch.tiles if adapter is None else adapter(batch.tiles)
            batch = batch.with_tiles(adapted.to(dtype))
            if on_tiles and (features := model.pooling.tile_features(batch.tiles)) is not None:
                on_tiles(features, run.start + batch.bag.cpu().numpy())
                read.add(run.start)
            return batch

        for run in runs:
            count = -(-int(taken[run].sum()) // self._most_tiles)
            if count > 1:  # one bag, too long to hold
                pooled = model.pooling.pool_pieces(next_batch(run) for _ in range(count))
            else:
                pooled = model.pooling(next_batch(run))
            if on_tiles and run.start not in read:  # the slide stands in for its tiles
                on_tiles(pooled, np.arange(run.start, run.stop))
            yield pooled
