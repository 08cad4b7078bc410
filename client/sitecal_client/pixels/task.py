"""The task for the tile model: tiles inherit their slide's label, and it their mean probability."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.models.weights import load_flat_weights
from sitecal_client.pixels.augmentation import augmented
from sitecal_client.pixels.averaging import SlideMeans
from sitecal_client.pixels.judge import Judge
from sitecal_client.pixels.pooling import TileBatch
from sitecal_client.pixels.store import ImageStore
from sitecal_client.training.feed import RowFeed
from sitecal_client.training.hardware import Arithmetic, has_native_bfloat16
from sitecal_client.training.selection import Selection, parts
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_client.training.task import Adapter, Task, TileReader
from sitecal_shared.arrays import Ints, Singles
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.settings.images import AugmentationSettings
from sitecal_shared.settings.model import ModelSettings

# Of a slide: for a round's tuning loss, and for what an output layer learns after training.
SAMPLED_TILES = 32
_PIXELS_AT_ONCE = {"cuda": 2**24, "cpu": 2**18}


class TileTask(Task):
    def __init__(
        self,
        store: ImageStore,
        patient_slides: Sequence[Sequence[int]],
        *,
        model: ModelSettings,
        classes: int,
        training_patients: int = 1,
        augmentation: AugmentationSettings | None = None,
        device: torch.device | None = None,
    ) -> None:
        super().__init__(model, store, patient_slides, classes, training_patients, device)
        self._augmentation = augmentation
        self._side = store.tiles.shape[1]
        self._feed = RowFeed(store.tiles.reshape(len(store.tiles), -1), self.device)
        self._at_once = max(_PIXELS_AT_ONCE[self.device.type] // self._side**2, 1)
        self._judge: Judge | None = None

    def keep_on_device(self) -> None:
        self._feed.start_upload()

    def numbers_per_patient(self, patients: Ints, tiles: int | None) -> float:
        taken = self._taken(self._slides.every(patients), tiles)
        return float(taken.sum() * 3 * self._side**2 / max(len(taken), 1))

    def sample(self, patients: Ints, tiles: int | None, rng: np.random.Generator) -> Batch:
        """Not augmented."""
        chosen = self._rows.select(self._slides.one_each(patients, rng), tiles, rng)
        (batch,) = self._read([chosen])
        return batch.with_tiles(batch.tiles.float())

    def batches(
        self,
        groups: Iterable[Ints],
        tiles: int | None,
        rng: np.random.Generator,
        arithmetic: Arithmetic,
    ) -> Iterator[Batch]:
        """One for each group, since normalisation takes its statistics over a batch."""
        choosing, augmenting = rng.spawn(2)  # so that reading ahead changes no draw
        slides = (self._slides.one_each(patients, choosing) for patients in groups)
        for batch in self._read(self._rows.select(own, tiles, choosing) for own in slides):
            pixels = batch.tiles
            if self._augmentation:
                pixels = augmented(pixels, self._augmentation, augmenting)
            yield batch.with_tiles(pixels.to(arithmetic.dtype))

    def tile_vectors(self, patients: Ints, tiles: int, rng: np.random.Generator) -> Iterator[Batch]:
        """The same evenly spaced tiles of a slide every time, so that they are encoded once."""
        for slide in self._slides.one_each(patients, rng)[:, None]:
            (vectors,) = self._vectors(self._rows.select(slide, tiles, None))
            yield Batch(vectors, vectors.new_zeros(len(vectors), dtype=torch.int64), 1)

    def judged_by(self, weights: Singles) -> Self:
        task, head = copy(self), self.model(0)
        load_flat_weights(head, weights)
        task._judge = Judge(head)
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
        """An `adapter` changes the pixels."""
        slides = self._slides.every(patients)
        halved = quick and has_native_bfloat16(self.device)
        dtype = torch.bfloat16 if halved else torch.float32
        nothing = torch.empty((0, model.pooling.features), device=self.device)
        means = SlideMeans(len(slides), like=model.output.predict(nothing))
        for batch, own in self._each_tile(slides, SAMPLED_TILES if quick else None):
            pixels = batch.tiles if adapter is None else adapter(batch.tiles.float())
            latent = model.pooling(batch.with_tiles(pixels.to(dtype)))
            means.add(model.output.predict(latent), own)
            if on_tiles:
                on_tiles(latent, own)
        return means.logits(self._slides.owners(patients))

    @torch.no_grad()
    def features(self, model: Head, patients: Ints) -> tuple[Tensor, Ints]:
        latent, slides = [], []
        for batch, own in self._each_tile(self._slides.every(patients), SAMPLED_TILES):
            latent.append(model.pooling(batch.with_tiles(batch.tiles.float())))
            slides.append(own)
        return torch.cat(latent), self._slides.owners(patients)[np.concatenate(slides)]

    def _vectors(self, slide: Selection) -> list[Tensor]:
        if self._judge is None:
            raise Refusal(Fault.ORDER, "The coordinator sent no model to judge tiles by.")
        key = slide.rows.tobytes()
        return [self._judge.vectors(key, lambda: self._read(slide.pieces(self._at_once)))]

    def _each_tile(self, slides: Ints, tiles: int | None) -> Iterator[tuple[Batch, Ints]]:
        """A few tiles at a time, as bytes, with each one's position among `slides`."""
        runs = parts(self._taken(slides, tiles), self._at_once)
        pieces = [
            (piece, run.start + piece.bag)
            for run in runs
            for piece in self._rows.select(slides[run], tiles, None).pieces(self._at_once)
        ]
        batches = self._read(piece for piece, _ in pieces)
        return zip(batches, (own for _, own in pieces), strict=True)

    def _read(self, selections: Iterable[Selection]) -> Iterator[Batch]:
        for batch in self._feed.batches(selections, Arithmetic()):
            tiles = batch.tiles.view(-1, self._side, self._side, 3).permute(0, 3, 1, 2)
            yield TileBatch(tiles, batch.bag, batch.size)
