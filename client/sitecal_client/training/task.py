"""The seam between a study's stages and its kind of data, and the task for bags of embeddings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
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
from sitecal_client.training.selection import Selection, capped, parts, positions, select
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.settings.model import ModelSettings

QUICK_TILES = 1024

Adapter = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class SlideLogits:
    # [slides, classes]
    logits: Floats
    # Each slide's patient, as a position among the patients scored.
    patient: Ints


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

    def score(
        self, model: Head, patients: Ints, *, adapter: Adapter | None = None, quick: bool = False
    ) -> SlideLogits:
        """Every slide, whole and in float32. `quick` allows a fixed sample, in less precision."""


class BagTask:
    """`patient_slides[p]` lists the rows of the store that hold patient p's slides."""

    def __init__(
        self,
        store: BagStore,
        patient_slides: Sequence[Sequence[int]],
        standardiser: Standardiser,
        *,
        model: ModelSettings,
        classes: int,
        device: torch.device | None = None,
    ) -> None:
        self.device = device or best_device()
        self._settings, self._classes, self._width = model, classes, store.width
        self._feed = Feed(store.tiles, standardiser, self.device)
        self._most_tiles = tiles_at_once(self.device, store.width)
        self._slide_counts = np.array([len(slides) for slides in patient_slides], dtype=np.int64)
        self._first_slides = self._slide_counts.cumsum() - self._slide_counts
        slides = np.fromiter(chain.from_iterable(patient_slides), dtype=np.int64)
        self._starts, self._lengths = store.offsets[slides], np.diff(store.offsets)[slides]

    def model(self, seed: int) -> Head:
        head = build_head(self._settings, width=self._width, classes=self._classes, seed=seed)
        return head.to(self.device)

    def keep_on_device(self) -> None:
        self._feed.start_upload()

    def numbers_per_patient(self, patients: Ints, tiles: int | None) -> float:
        taken = self._taken(self._every_slide(patients), tiles)
        return float(taken.sum() * self._width / max(len(taken), 1))

    def sample(self, patients: Ints, tiles: int | None, rng: np.random.Generator) -> Batch:
        chosen = self._select(self._one_slide_each(patients, rng), tiles, rng)
        (batch,) = self._feed.batches([chosen], Arithmetic())
        return batch

    def batches(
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
                slides = self._one_slide_each(patients, rng)
                for part in parts(self._taken(slides, tiles), self._most_tiles):
                    chosen = self._select(slides[part], tiles, rng)
                    yield chosen.padded() if few_shapes else chosen

        return self._feed.batches(selections(), arithmetic)

    @torch.no_grad()
    def score(
        self, model: Head, patients: Ints, *, adapter: Adapter | None = None, quick: bool = False
    ) -> SlideLogits:
        slides = self._every_slide(patients)
        tiles = min(QUICK_TILES, self._most_tiles) if quick else None
        taken = self._taken(slides, tiles)
        dtype = torch.float32
        if quick and self.device.type == "cpu":
            numbers = self.numbers_per_patient(patients, tiles)
            dtype = fast_arithmetic(self.device, batch_numbers=numbers, batches=1).dtype

        def adapted(batch: Batch) -> Tensor:
            return (batch.tiles if adapter is None else adapter(batch.tiles)).to(dtype)

        runs = list(parts(taken, self._most_tiles))
        chosen = (self._select(slides[run], tiles, None) for run in runs)
        pieces = chain.from_iterable(whole.pieces(self._most_tiles) for whole in chosen)
        batches = self._feed.batches(pieces, Arithmetic())
        logits = torch.empty((len(slides), self._classes), device=self.device)
        for run in runs:
            count = -(-int(taken[run].sum()) // self._most_tiles)
            if count > 1:  # one bag, too long to hold
                logits[run] = model.forward_pieces(map(adapted, islice(batches, count)))
            else:
                batch = next(batches)
                logits[run] = model(batch.with_tiles(adapted(batch)))
        patient = np.arange(len(patients)).repeat(self._slide_counts[patients])
        return SlideLogits(logits.cpu().double().numpy(), patient)

    def _every_slide(self, patients: Ints) -> Ints:
        counts = self._slide_counts[patients]
        slides: Ints = self._first_slides[patients].repeat(counts) + positions(counts)
        return slides

    def _one_slide_each(self, patients: Ints, rng: np.random.Generator) -> Ints:
        slides: Ints = self._first_slides[patients] + rng.integers(self._slide_counts[patients])
        return slides

    def _taken(self, slides: Ints, tiles: int | None) -> Ints:
        return capped(self._lengths[slides], tiles)

    def _select(
        self, slides: Ints, tiles: int | None, rng: np.random.Generator | None
    ) -> Selection:
        return select(self._starts[slides], self._lengths[slides], tiles, rng)
