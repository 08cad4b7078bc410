"""What a model says of each slide, before temperature and bias."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from sitecal_client.models.outputs.output import Belief
from sitecal_shared.arrays import Floats, Ints, Singles


@dataclass(frozen=True)
class SlideLogits:
    # [slides, classes]
    logits: Floats
    # Each slide's patient, as a position among the patients scored.
    patient: Ints
    # [slides, draws, classes], where the model doubts its weights.
    draws: Singles | None = None
    # See `Belief`.
    averaged: bool = False

    @classmethod
    def of(cls, beliefs: Sequence[Belief], patient: Ints) -> Self:
        logits = torch.cat([belief.logits for belief in beliefs]).cpu().double().numpy()
        draws = [belief.draws for belief in beliefs if belief.draws is not None]
        drawn = torch.cat(draws).cpu().numpy() if draws else None
        return cls(logits, patient, drawn, beliefs[0].averaged)
