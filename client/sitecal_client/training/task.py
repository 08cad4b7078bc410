"""The seam between a study's stages and its kind of data, and the task for bags of embeddings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import chain
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sitecal_client.bags.store import BagStore
from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head, build_head
from sitecal_client.training.feed import Feed
from sitecal_client.training.feed import Standardiser as Standardiser
from sitecal_client.training.hardware import (
    Arithmetic,
    best_device,
    fast_arithmetic,
    tiles_at_once,
)
from sitecal_client.training.patient_slides import PatientSlides
from sitecal_client.training.placed import feed_for
from sitecal_client.training.selection import Selection, capped, parts
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_client.training.slide_rows import AllRows, KeptRows
from sitecal_shared.arrays import Flags, Ints, Singles
from sitecal_shared.settings.model import ModelSettings

QUICK_TILES = 1024

Adapter = Callable[[Tensor], Tensor]
# Which of a slide's tiles stay, given all their vectors in pieces.
TileChoice = Callable[[Iterable[Tensor]], Flags]
# Given some tiles' features for the output layer, and the position of each one's slide.
TileReader = Callable[[Tensor, Ints], None]


class Task(Protocol):
    """All that training, adaptation and prediction know of a site's data."""

    device: torch.device

    def model(self, seed: int) -> Head:
        """On the device."""

    def keep_on_device(self) -> None:
        """Say that the data will be read many times. It changes no result."""

    def numbers_per_patient(self, patients: Ints, tiles: int | None) -> float:
        """How much input a patient brings to a batch, on average."""

    def sample(self, patients: Ints, tiles: int | None, rng: np.random.Generator) -> Batch:
        """One random slide for each patient and at most `tiles` of its tiles, in float32."""

    def batches(
        self,
        groups: Iterable[Ints],
        tiles: int | None,
        rng: np.random.Generator,
        arithmetic: Arithmetic,
    ) -> Iterator[Batch]:
        """A sample of each group of patients in turn, in one or more padded batches."""

    def tile_vectors(self, patients: Ints, tiles: int, rng: np.random.Generator) -> Iterator[Batch]:
        """What ambiguity is judged on: a float32 vector for each sampled tile, padded."""

    def judged_by(self, weights: Singles) -> "Task":
        """Where tiles are pixels, their vectors come from the model that has these weights."""

    def keeping(self, choose: TileChoice | None) -> "Task":
        """The same patients with fewer tiles or, for None, with all. No tile is copied."""

    def score(
        self,
        model: Head,
        patients: Ints,
        *,
        adapter: Adapter | None = None,
        quick: bool = False,
        on_tiles: TileReader | None = None,
    ) -> SlideLogits:
        """Every slide, whole and in float32. `quick` allows a fixed sample, in less precision."""

    def features(self, model: Head, patients: Ints) -> tuple[Tensor, Ints]:
        """What the output layer reads, and each row's patient as a position among `patients`."""


class BagTask:
    """`patient_slides[p]` lists the rows of the store that hold patient p's slides.

    `training_patients` is the federation's count, which only training needs.
    """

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
        self.device = device or best_device()
        self._settings, self._classes, self._width = model, classes, store.width
        self._training_patients = training_patients
        self._feed = feed_for(model, store, standardiser, self.device)
        self._most_tiles = tiles_at_once(self.device, store.width)
        self._slides = PatientSlides(patient_slides)
        self._all_rows = self._slides.rows(store.offsets)
        self._rows: AllRows | KeptRows = self._all_rows
        # A linear probe sees only each slide's mean, so its training need read no tile.
        self._means: tuple[Feed, AllRows] | None = None
        if model.head == "linear":
            unchanged = Standardiser(np.zeros(store.width), np.ones(store.width))
            means = Feed(standardiser(store.means).astype(np.float16), unchanged, self.device)
            self._means = means, self._slides.rows(np.arange(len(store.offsets)))

    def model(self, seed: int) -> Head:
        head = build_head(
            self._settings,
            width=self._width,
            classes=self._classes,
            seed=seed,
            patients=self._training_patients,
        )
        return head.to(self.device)

    def keep_on_device(self) -> None:
        self._feed.start_upload()

    def numbers_per_patient(self, patients: Ints, tiles: int | None) -> float:
        taken = self._taken(self._slides.every(patients), tiles)
        return float(taken.sum() * self._width / max(len(taken), 1))

    def sample(self, patients: Ints, tiles: int | None, rng: np.random.Generator) -> Batch:
        chosen = self._select(self._slides.one_each(patients, rng), tiles, rng)
        (batch,) = self._feed.batches([chosen], Arithmetic())
        return batch

    def batches(
        self,
        groups: Iterable[Ints],
        tiles: int | None,
        rng: np.random.Generator,
        arithmetic: Arithmetic,
    ) -> Iterator[Batch]:
        if self._means is None or self._rows is not self._all_rows:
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
                    chosen = self._select(slides[part], tiles, rng)
                    yield chosen.padded() if few_shapes else chosen

        return self._feed.batches(selections(), arithmetic)

    def tile_vectors(self, patients: Ints, tiles: int, rng: np.random.Generator) -> Iterator[Batch]:
        return self._tile_batches([patients], tiles, rng, Arithmetic())

    def judged_by(self, weights: Singles) -> "BagTask":
        return self

    def keeping(self, choose: TileChoice | None) -> "BagTask":
        def vectors(slide: Selection) -> Iterator[Tensor]:
            batches = self._feed.batches(slide.pieces(self._most_tiles), Arithmetic())
            return (batch.tiles for batch in batches)

        task = copy(self)
        task._rows = self._all_rows
        if choose is not None:
            task._rows = KeptRows(self._all_rows, lambda slide: choose(vectors(slide)))
        return task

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
        chosen = (self._select(slides[run], tiles, None) for run in runs)
        pieces = chain.from_iterable(whole.pieces(self._most_tiles) for whole in chosen)
        batches = self._feed.batches(pieces, Arithmetic())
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

    def _taken(self, slides: Ints, tiles: int | None) -> Ints:
        return capped(self._rows.lengths(slides), tiles)

    def _select(
        self, slides: Ints, tiles: int | None, rng: np.random.Generator | None
    ) -> Selection:
        return self._rows.select(slides, tiles, rng)
