"""The [adaptation] section of a study file."""

from typing import Literal

from pydantic import Field

from sitecal_shared.settings.base import Settings
from sitecal_shared.settings.choices import Choice, choosing


class DescentSettings(Settings):
    # None: the method's own.
    steps: int | None = Field(default=None, ge=0, le=10_000)
    learning_rate: float | None = Field(default=None, gt=0, le=1)


class CausalSettings(DescentSettings):
    recentre: bool = True
    prototypes: float = Field(default=0.3, ge=0, le=0.9)
    class_mix: bool = True
    causal_weight: float = Field(default=1.0, ge=0, le=1000)
    anchor_weight: float = Field(default=0.1, ge=0, le=1000)


class NormalisationSettings(DescentSettings):
    renormalise: bool = False  # start from the site's own mean and variance


METHODS = {
    "causal": Choice(".causal:adapt", CausalSettings),
    "tent": Choice(".tent:adapt", NormalisationSettings),
    "adacontrast": Choice(".adacontrast:adapt", NormalisationSettings),
    "none": Choice(""),
}
PIXEL_METHODS = ("causal", "tent", "none")


@choosing(method=METHODS)
class AdaptationSettings(NormalisationSettings, CausalSettings):
    method: str = "causal"

    # In daily use. Online: after each batch of new patients, adapt, freeze and calibrate again.
    mode: Literal["frozen", "online"] = "frozen"
    batch: int = Field(default=32, ge=8, le=100_000)

    # In training, whatever the method.
    interventions: bool = True
    consistency_weight: float = Field(default=3.0, ge=0, le=1000)

    @property
    def intervenes(self) -> bool:
        return self.interventions or self.consistency_weight > 0

    @property
    def needs_style(self) -> bool:
        return self.method != "none" or self.intervenes
