"""What a frozen pipeline makes of each tile of one slide, on the CPU.

`pieces` gives the slide's tiles as the head reads them: standardised, filtered and adapted.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.head import Head, build_head
from sitecal_client.models.weights import load_flat_weights
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.uncertainty.decomposition import Uncertain, each_row
from sitecal_client.uncertainty.domain import ROWS_AT_ONCE
from sitecal_client.uncertainty.posterior import with_posterior
from sitecal_shared.arrays import Floats

Pieces = Callable[[], Iterable[Tensor]]


@torch.no_grad()
def tile_attention(pipeline: Pipeline, pieces: Pieces) -> Floats | None:
    """Sums to 1. None if the pooling has no attention."""
    shares = _head(pipeline).pooling.attention(pieces())
    return None if shares is None else shares.double().numpy()


@torch.no_grad()
def tile_uncertainty(pipeline: Pipeline, pieces: Pieces) -> tuple[Uncertain | None, bool]:
    """Each tile as a slide of its own, or None if the pooling cannot judge a tile alone.

    Also whether the model doubts its weights: if not, every epistemic value is zero.
    """
    head = with_posterior(_head(pipeline), pipeline.posterior)
    parts, has_epistemic = [], False
    for rows in (rows for piece in pieces() for rows in piece.split(ROWS_AT_ONCE)):
        if (features := head.pooling.tile_features(rows)) is None:
            return None, False
        belief = head.output.predict(features)
        has_epistemic = belief.draws is not None
        parts.append(vars(each_row(belief, pipeline.temperature, pipeline.bias)).values())
    return Uncertain(*map(np.concatenate, zip(*parts, strict=True))), has_epistemic


def _head(pipeline: Pipeline) -> Head:
    width, classes = len(pipeline.mean), len(pipeline.classes)
    head = build_head(pipeline.model, width=width, classes=classes, seed=0)
    load_flat_weights(head, pipeline.weights)
    return head
