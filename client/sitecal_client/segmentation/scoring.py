"""From a frozen pipeline to each patient's figures, for the guard, calibration and reports."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sitecal_client.models.head import build_head
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.segmentation.crops import Picture
from sitecal_client.segmentation.maps import Maps, draw_maps
from sitecal_client.segmentation.task import MaskTask, windows_for
from sitecal_client.sources import Regions
from sitecal_client.training.hardware import best_device
from sitecal_client.training.probabilities import patient_probabilities
from sitecal_client.uncertainty.posterior import with_posterior
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.grid import BINS
from sitecal_shared.conformal.masks import MaskScores, missed_pixels
from sitecal_shared.metrics.overlap import IMAGE_MEASURES, compare, dice

Drawer = Callable[[Picture], Maps]


def drawer(pipeline: Pipeline) -> Drawer:
    """The one route from an image to its maps, for calibration and prediction alike."""
    device = best_device()
    blank = build_head(pipeline.model, width=pipeline.extraction.space.width, classes=2, seed=0)
    head = with_posterior(pipeline.loaded(blank.to(device)), pipeline.posterior)
    windows = windows_for(pipeline.model, device)
    return partial(draw_maps, head, windows, temperature=pipeline.temperature)


def mask_scores(pipeline: Pipeline, source: Regions, rows: Ints, labels: Ints) -> MaskScores:
    """A patient's images count equally, but for the missed share, where their pixels do."""
    draw = drawer(pipeline)
    means, pixels = np.zeros((len(rows), 3)), np.zeros((len(rows), BINS + 1))
    dices, measures = np.zeros((len(rows), BINS)), np.full((len(rows), len(IMAGE_MEASURES)), np.nan)
    for place, row in enumerate(rows):
        images, compared = source.rows[row], []
        for image in (source.store.bag(slide)[0] for slide in images):
            maps = draw(image)
            means[place] += [maps.mean(name) for name in ("probability", "epistemic", "aleatoric")]
            if labels[place] >= 0:
                truth = image[..., 3] > 0
                inside, outside = _by_threshold(maps, image)
                found, taken = inside[0] - inside[1:], outside[0] - outside[1:]
                pixels[place] += inside
                dices[place] += dice(found, found + taken, inside[0]) / len(images)
                compared.append(compare(maps.mask(), truth, maps.as_bytes("total")))
        means[place] /= len(images)
        if compared:
            measures[place] = np.ma.masked_invalid(compared).mean(axis=0).filled(np.nan)
    return MaskScores.of(
        np.stack([1 - means[:, 0], means[:, 0]], axis=1),
        labels,
        epistemic=means[:, 1],
        aleatoric=means[:, 2],
        pixels=pixels,
        dices=dices,
        measures=measures,
    )


def brier_losses(task: MaskTask, pipeline: Pipeline, patients: Ints) -> Floats:
    """Each patient's mean over pixels, for the guard."""
    head, losses = with_posterior(pipeline.head(task), pipeline.posterior), []
    for patient in patients:
        logits, labels = task.cell_logits(head, patient)
        errors = patient_probabilities(logits, pipeline.temperature)[:, 1] - labels
        losses.append(2 * np.mean(errors**2))
    return np.array(losses)


def _by_threshold(maps: Maps, image: Picture) -> Floats:
    """`missed_pixels` of the structure, and of the rest."""
    counts = np.zeros((2, BINS + 1))
    for rows, probabilities in maps.bands("probability"):
        truth = image[rows, :, 3] > 0
        counts += missed_pixels(probabilities, truth), missed_pixels(probabilities, ~truth)
    return counts
