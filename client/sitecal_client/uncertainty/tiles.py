"""What a frozen pipeline makes of each tile of one slide."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.head import build_head
from sitecal_client.models.weights import load_flat_weights
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.uncertainty.decomposition import Uncertain, each_row
from sitecal_client.uncertainty.domain import ROWS_AT_ONCE
from sitecal_client.uncertainty.posterior import with_posterior
from sitecal_shared.arrays import Floats


@dataclass(frozen=True)
class TileReadings:
    # Sums to 1. None if the pooling has no attention.
    attention: Floats | None
    # Each tile as a slide of its own. None if the pooling cannot judge a tile alone.
    tiles: Uncertain | None
    # False where the model has no doubt about its weights, so that `tiles.epistemic` is all zeros.
    has_epistemic: bool


@torch.no_grad()
def read_tiles(pipeline: Pipeline, pieces: Callable[[], Iterable[Tensor]]) -> TileReadings:
    """On the CPU. Each call of `pieces` gives the slide's tiles, standardised and adapted."""
    width, classes = len(pipeline.mean), len(pipeline.classes)
    head = build_head(pipeline.model, width=width, classes=classes, seed=0)
    load_flat_weights(head, pipeline.weights)
    head = with_posterior(head, pipeline.posterior)
    parts, has_epistemic = [], False
    for rows in (rows for piece in pieces() for rows in piece.split(ROWS_AT_ONCE)):
        if (features := head.pooling.tile_features(rows)) is None:
            break
        belief = head.output.predict(features)
        has_epistemic = belief.draws is not None
        parts.append(vars(each_row(belief, pipeline.temperature, pipeline.bias)).values())
    shares = head.pooling.attention(pieces())
    return TileReadings(
        attention=None if shares is None else shares.double().numpy(),
        tiles=Uncertain(*map(np.concatenate, zip(*parts, strict=True))) if parts else None,
        has_epistemic=has_epistemic,
    )
