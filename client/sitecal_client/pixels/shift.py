"""The guard's evidence where a site has images and no labels.

A site's own statistics remove whatever sets it apart. That helps if it is style, and harms if it is
the site's class mix, or the chance of a small sample.
"""

import numpy as np
import torch
from torch import Tensor, nn

from sitecal_client.adaptation.sample import Sample
from sitecal_client.pixels.adapting import MOST_MEASURED, TILES_PER_STEP
from sitecal_client.pixels.normalisation import batch_norms
from sitecal_shared.arrays import Floats, Ints

CLAIM = "this site's images differ more in style than in their class mix"
_HALVINGS = 200


def chance_of_style(sample: Sample, owners: Ints) -> float:
    """Over random halvings of the patients. `owners` numbers the patient of each of the rows."""
    rng = sample.rng()
    chosen = rng.permutation(len(sample.rows))[:MOST_MEASURED]
    offsets, logits, rows = _offsets(sample, sample.rows[chosen])
    patients, patient = np.unique(owners[chosen][rows], return_inverse=True)
    if not offsets.size or len(patients) < 4:
        return 0.5
    # The directions in which a change of class mix would move the offsets.
    scores = logits[:, 1:] - logits[:, :1]
    slopes = (offsets - offsets.mean(axis=0)).T @ (scores - scores.mean(axis=0))
    by_class = np.linalg.qr(slopes)[0]
    members = (patient == np.arange(len(patients))[:, None]).astype(np.float64)
    sums, counts = members @ offsets, members.sum(axis=1)
    sides = rng.permuted(np.tile(np.arange(len(patients)) % 2, (_HALVINGS, 1)), axis=1)
    first, second = (side @ sums / (side @ counts)[:, None] for side in (sides, 1 - sides))
    # A product of two halves estimates a squared length without their noise.
    whole = (first * second).sum(axis=1)
    mix = ((first @ by_class) * (second @ by_class)).sum(axis=1)
    noise = ((first - second) ** 2).sum(axis=1) / 4
    return float(np.mean(whole - mix > mix + noise))


@torch.no_grad()
def _offsets(sample: Sample, rows: Ints) -> tuple[Floats, Floats, Ints]:
    """For some tiles: how far each normalised channel's mean lies from the model's, in standard
    deviations; their logits; and their positions among `rows`."""
    head, rng = sample.source.head(sample.task), sample.rng()
    found: list[Tensor] = []

    def note(layer: nn.BatchNorm2d, inputs: tuple[Tensor, ...]) -> None:
        assert layer.running_mean is not None and layer.running_var is not None
        offset = inputs[0].mean(dim=(2, 3)) - layer.running_mean
        found.append(offset / (layer.running_var + layer.eps).sqrt())

    if not [layer.register_forward_pre_hook(note) for layer in batch_norms(head)]:
        return np.zeros((0, 0)), np.zeros((0, 0)), rows[:0]
    tiles = min(MOST_MEASURED // len(rows), TILES_PER_STEP)
    offsets, logits, places = [], [], []
    for first in range(0, len(rows), TILES_PER_STEP // tiles):
        batch = sample.task.sample(rows[first : first + TILES_PER_STEP // tiles], tiles, rng)
        each = head(batch)
        logits.append(each.view(len(batch.tiles), -1, each.shape[1]).mean(dim=1))
        offsets.append(torch.cat(found, dim=1))
        places.append(first + batch.bag.cpu().numpy())
        found.clear()
    joined = [torch.cat(parts).cpu().double().numpy() for parts in (offsets, logits)]
    return joined[0], joined[1], np.concatenate(places)
