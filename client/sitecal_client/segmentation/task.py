"""The task for segmentation: crops to train on, and stitched images to be judged on."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sitecal_client.models.head import Head
from sitecal_client.pixels.augmentation import degraded, turned
from sitecal_client.pixels.store import ImageStore
from sitecal_client.segmentation.crops import ZOOM, Crops, Picture, random_square, shrunk, stacked
from sitecal_client.segmentation.maps import network_of
from sitecal_client.segmentation.stitching import Windows
from sitecal_client.training.hardware import Arithmetic, has_native_bfloat16
from sitecal_client.training.probabilities import log_losses
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_client.training.task import Task
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.metrics.overlap import dice
from sitecal_shared.settings.decoder import DecoderSettings
from sitecal_shared.settings.images import AugmentationSettings
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.tempering import TEMPERATURES

# For the output layer's prior, a patient's pixels count as this many independent examples.
EXAMPLES_PER_PATIENT = 100
# What tuning reads of a patient, at most.
SAMPLED_IMAGES, SAMPLED_CELLS = 8, 4096


@dataclass(frozen=True)
class Sampled:
    """A fixed sample of one patient's cells."""

    features: Tensor
    labels: Ints  # 1 where the cell's middle is in the structure


class MaskTask(Task):
    """A slide is an image whose fourth channel is its mask. A tuning patient counts once."""

    def __init__(
        self,
        store: ImageStore,
        patient_slides: Sequence[Sequence[int]],
        *,
        model: ModelSettings,
        training_patients: int = 1,
        augmentation: AugmentationSettings | None = None,
        device: torch.device | None = None,
    ) -> None:
        examples = training_patients * EXAMPLES_PER_PATIENT
        super().__init__(model, store, patient_slides, 2, examples, device)
        self.windows = windows_for(model, self.device)
        self._store, self._augmentation = store, augmentation

    def keep_on_device(self) -> None:
        """Images differ in size, so crops are cut on the host."""

    def numbers_per_patient(self, patients: Ints, tiles: int | None) -> float:
        shapes = self._store.shapes[self._slides.places[self._slides.every(patients)]]
        windows = np.ceil(shapes[:, 1:3] / (self.windows.side * self.windows.downsample))
        held = float(windows.prod(axis=1).sum()) / max(len(patients), 1)
        return 3 * min(tiles or 1, held) * self.windows.side**2

    def sample(self, patients: Ints, tiles: int | None, rng: np.random.Generator) -> Crops:
        """Not augmented."""
        squares = self._cut(patients, tiles, self.windows.side, rng)
        return _crops(shrunk(squares, self.windows.downsample, self.device), len(patients))

    def batches(
        self,
        groups: Iterable[Ints],
        tiles: int | None,
        rng: np.random.Generator,
        arithmetic: Arithmetic,
    ) -> Iterator[Crops]:
        """One for each group, with `tiles` crops for each patient, each from a random image."""
        choosing, augmenting = rng.spawn(2)  # so that cutting ahead changes no draw

        def cut(patients: Ints) -> tuple[Tensor, int]:
            zoom = np.exp(choosing.uniform(-ZOOM, ZOOM)) if self._augmentation else 1
            side = round(self.windows.side * zoom)
            return self._cut(patients, tiles, side, choosing), len(patients)

        with ThreadPoolExecutor(1) as cutter:
            ahead = (cutter.submit(cut, patients) for patients in groups)
            for ready, _ in pairwise(chain(ahead, [None])):
                assert ready
                squares, size = ready.result()
                crops = _crops(self._augmented(squares, augmenting), size)
                yield crops.with_tiles(crops.tiles.to(arithmetic.dtype))

    @torch.no_grad()
    def sampled(self, model: Head, patient: int, *, quick: bool = False) -> Sampled:
        """`quick` allows less overlap between windows, and less precision."""
        windows = replace(self.windows, overlap=0) if quick else self.windows
        halved = quick and has_native_bfloat16(self.device)
        network = network_of(model, torch.bfloat16 if halved else torch.float32)
        slides, rng = self._slides.every(np.array([patient])), np.random.default_rng(0)
        images = [self._image(slide) for slide in slides[:: -(-len(slides) // SAMPLED_IMAGES)]]
        features, labels = [], []
        for image in images:
            height, width = windows.grid(image)
            cells = np.sort(rng.integers(height * width, size=SAMPLED_CELLS // len(images)))
            rows, columns = np.divmod(cells, width)
            top = 0
            for band in windows.bands(network, image):
                own = (top <= rows) & (rows < top + len(band))
                features.append(band[rows[own] - top, columns[own]])
                top += len(band)
            middles = np.stack([rows, columns], axis=1) * windows.cell + windows.cell // 2
            labels.append(image[*np.minimum(middles, np.array(image.shape[:2]) - 1).T, 3] > 0)
        return Sampled(torch.cat(features), np.concatenate(labels).astype(np.int64))

    def features(self, model: Head, patients: Ints) -> tuple[Tensor, Ints]:
        # Sorted by place, so every sixteenth is spread over the images too.
        each = [self.sampled(model, patient).features[::16].clone() for patient in patients]
        return torch.cat(each), np.arange(len(each)).repeat([len(own) for own in each])

    @torch.no_grad()
    def round_losses(self, model: Head, patients: Ints, labels: Ints) -> Floats:
        """1 − Dice. Log-loss would punish a confidence that temperature then mends."""
        losses = []
        for patient in patients:
            cells = self.sampled(model, patient, quick=True)
            inside = model.output(cells.features).argmax(dim=1).cpu().numpy()
            losses.append(1 - dice(inside @ cells.labels, inside.sum(), cells.labels.sum()))
        return np.array(losses)

    def tempered_losses(
        self, model: Head, patients: Ints, labels: Ints, shares: Floats, biases: Sequence[Floats]
    ) -> Floats:
        """Alike under each bias, so that the tie goes to none."""
        losses = np.zeros((len(biases), len(TEMPERATURES)))
        for patient in patients:
            logits, truth = self.cell_logits(model, patient)
            losses += [log_losses(logits, truth, t).mean() for t in TEMPERATURES]
        return losses

    @torch.no_grad()
    def cell_logits(self, model: Head, patient: int) -> tuple[SlideLogits, Ints]:
        """With their labels. Each sampled cell stands as a patient."""
        cells = self.sampled(model, patient)
        belief = model.output.predict(cells.features)
        return SlideLogits.of([belief], np.arange(len(cells.labels))), cells.labels

    def score(self, *given: object, **named: object) -> NoReturn:
        raise SitecalError("This model draws masks, and scores no slide or tile as a whole.")

    tile_vectors = _vectors = score

    def _image(self, slide: int) -> Picture:
        image: Picture = np.asarray(self._store.bag(self._slides.places[slide])[0])
        return image

    def _cut(
        self, patients: Ints, tiles: int | None, side: int, rng: np.random.Generator
    ) -> Tensor:
        slides = self._slides.one_each(patients.repeat(tiles or 1), rng)
        side *= self.windows.downsample
        return stacked([random_square(self._image(one), side, rng) for one in slides], self.device)

    def _augmented(self, squares: Tensor, rng: np.random.Generator) -> Tensor:
        pixels = shrunk(squares, self.windows.downsample, self.device)
        if not (settings := self._augmentation):
            return pixels
        pixels = functional.interpolate(pixels, self.windows.side, mode="bilinear")
        pixels = pixels.round_().to(torch.uint8)
        if settings.flips:
            pixels = turned(pixels, rng)
        pixels[:, :3] = degraded(pixels[:, :3], settings, rng)
        return pixels.float()


def windows_for(model: ModelSettings, device: torch.device) -> Windows:
    from sitecal_client.pixels.backbone import input_pixels  # timm takes seconds to import

    assert model.backbone
    downsample = (model.decoder or DecoderSettings()).downsample
    return Windows(input_pixels(model.backbone), downsample, device)


def _crops(pixels: Tensor, size: int) -> Crops:
    bag = torch.arange(len(pixels), device=pixels.device) // (len(pixels) // size)
    return Crops(pixels[:, :3], bag, size, masks=pixels[:, 3:] / 255)
