"""The [training] section of a study file."""

from typing import Literal, Self

from pydantic import Field

from sitecal_shared.settings.base import Settings
from sitecal_shared.settings.images import AugmentationSettings


class TrainingSettings(Settings):
    method: Literal["scaffold", "fedavg"] = "scaffold"
    rounds: int = Field(default=30, ge=1, le=1000)
    batching: Literal["sampled", "whole"] = "sampled"
    tiles: int = Field(default=512, ge=1, le=65_536)
    # None: chosen from the batching, the embedding's width and the federation's size.
    patients_per_step: int | None = Field(default=None, ge=1, le=1024)
    steps: int | None = Field(default=None, ge=1, le=100_000)
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    decay: float | None = Field(default=None, gt=0, le=1)  # of that rate, a round. None: cosine
    weight_decay: float = Field(default=0.01, ge=0, le=10)
    precision: Literal["auto", "float32"] = "auto"
    augmentation: AugmentationSettings | None = None  # of pixels

    def for_pixels(self) -> Self:
        """With the defaults of a backbone, for which each tile and each sum costs far more."""
        usual = {"rounds": 10, "tiles": 1, "augmentation": AugmentationSettings()}
        unset = {name: value for name, value in usual.items() if name not in self.model_fields_set}
        return self.model_copy(update=unset)
