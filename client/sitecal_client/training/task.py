"""The seam between a study's stages and its kind of data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head, build_head
from sitecal_client.sources import Store
from sitecal_client.training.feed import Standardiser as Standardiser
from sitecal_client.training.hardware import Arithmetic, best_device, keep_freed_memory
from sitecal_client.training.patient_slides import PatientSlides
from sitecal_client.training.probabilities import log_losses
from sitecal_client.training.selection import Selection, capped
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_client.training.slide_rows import AllRows, KeptRows
from sitecal_shared.arrays import Flags, Floats, Ints, Singles
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.tempering import TEMPERATURES

Adapter = Callable[[Tensor], Tensor]
# Which of a slide's tiles stay, given all their vectors in pieces.
TileChoice = Callable[[Iterable[Tensor]], Flags]
# Given some tiles' features for the output layer, and the position of each one's slide.
TileReader = Callable[[Tensor, Ints], None]


class Task(ABC):
    """All that training, adaptation and prediction know of a site's data.

    `patient_slides[p]` lists the places in the store of patient p's slides. `training_patients`
    is the federation's count, which only training needs.
    """

    def __init__(
        self,
        model: ModelSettings,
        store: Store,
        patient_slides: Sequence[Sequence[int]],
        classes: int,
        training_patients: int,
        device: torch.device | None,
    ) -> None:
        self.device = device or best_device()
        keep_freed_memory()
        self._settings, self._classes, self._width = model, classes, store.record.space.width
        self._training_patients = training_patients
        self._slides = PatientSlides(patient_slides)
        self._all_rows = self._slides.rows(store.offsets)
        self._rows: AllRows | KeptRows = self._all_rows

    def model(self, seed: int) -> Head:
        head = build_head(
            self._settings,
            width=self._width,
            classes=self._classes,
            seed=seed,
            patients=self._training_patients,
        )
        return head.to(self.device)

    @property
    def trains_on_means(self) -> bool:
        """Whether `batches` gives one vector for each slide, in place of its tiles."""
        return False

    @abstractmethod
    def keep_on_device(self) -> None:
        """Say that the data will be read many times. It changes no result."""

    @abstractmethod
    def numbers_per_patient(self, patients: Ints, tiles: int | None) -> float:
        """How much input a patient brings to a batch, on average."""

    @abstractmethod
    def sample(self, patients: Ints, tiles: int | None, rng: np.random.Generator) -> Batch:
        """One random slide for each patient and at most `tiles` of its tiles, in float32."""

    @abstractmethod
    def batches(
        self,
        groups: Iterable[Ints],
        tiles: int | None,
        rng: np.random.Generator,
        arithmetic: Arithmetic,
    ) -> Iterator[Batch]:
        """A sample of each group of patients in turn, in one or more padded batches."""

    @abstractmethod
    def tile_vectors(self, patients: Ints, tiles: int, rng: np.random.Generator) -> Iterator[Batch]:
        """What ambiguity is judged on: a float32 vector for each sampled tile, padded."""

    @abstractmethod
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

    @abstractmethod
    def features(self, model: Head, patients: Ints) -> tuple[Tensor, Ints]:
        """What the output layer reads, and each row's patient as a position among `patients`."""

    def round_losses(self, model: Head, patients: Ints, labels: Ints) -> Floats:
        """For each tuning patient, the loss that the best round is chosen by."""
        return log_losses(self.score(model, patients, quick=True), labels)

    def tempered_losses(
        self, model: Head, patients: Ints, labels: Ints, shares: Floats, biases: Sequence[Floats]
    ) -> Floats:
        """[biases, TEMPERATURES]: the patients' log-losses, weighted by `shares` and summed."""
        slides = self.score(model, patients)
        return np.array(
            [
                [(shares * log_losses(slides, labels, t, bias)).sum() for t in TEMPERATURES]
                for bias in biases
            ]
        )

    def judged_by(self, weights: Singles) -> Self:
        """Where tiles are pixels, their vectors come from the model that has these weights."""
        return self

    def keeping(self, choose: TileChoice | None) -> Self:
        """The same patients with fewer tiles or, for None, with all. No tile is copied."""
        task = copy(self)
        task._rows = self._all_rows
        if choose is not None:
            task._rows = KeptRows(self._all_rows, lambda slide: choose(self._vectors(slide)))
        return task

    @abstractmethod
    def _vectors(self, slide: Selection) -> Iterable[Tensor]:
        """Of every tile of one slide, in pieces."""

    def _taken(self, slides: Ints, tiles: int | None) -> Ints:
        return capped(self._rows.lengths(slides), tiles)
