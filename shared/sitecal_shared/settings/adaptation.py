"""The [adaptation] section of a study file."""

from typing import Literal

from pydantic import Field

from sitecal_shared.settings.base import Settings


class AdaptationSettings(Settings):
    method: Literal["causal", "none"] = "causal"
    steps: int = Field(default=50, ge=1, le=10_000)
    learning_rate: float = Field(default=0.02, gt=0, le=1)
    causal_weight: float = Field(default=1.0, ge=0, le=1000)
    anchor_weight: float = Field(default=0.1, ge=0, le=1000)
