"""The [elimination] section of a study file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from sitecal_shared.limits import MAX_BAG_TILES, MAX_CLASSES
from sitecal_shared.settings.base import Settings

SHARES = (0.0, 0.2, 0.4, 0.6)


class EliminationSettings(Settings):
    method: Literal["none", "proxy", "clusters"] = "none"
    # None: whichever of SHARES has the lowest tuning loss.
    share: float | None = Field(default=None, gt=0, le=0.9)
    rule: Literal["cutoff", "quantile"] = "cutoff"
    proxy: Literal["linear", "network"] = "linear"
    # None: twice the classes.
    clusters: int | None = Field(default=None, ge=2, le=2 * MAX_CLASSES)
    # None: chosen from the method.
    rounds: int | None = Field(default=None, ge=1, le=1000)
    fewest_tiles: int = Field(default=16, ge=1, le=MAX_BAG_TILES)

    @property
    def shares(self) -> tuple[float, ...]:
        """Those that are tried on tuning patients."""
        return SHARES if self.share is None else (0.0, self.share)

    @property
    def fitting_rounds(self) -> int:
        return self.rounds or (10 if self.method == "clusters" else 40)

    @model_validator(mode="after")
    def _rule_suits_method(self) -> Self:
        if self.method == "clusters" and self.rule == "quantile":
            raise ValueError('clusters are dropped whole; rule = "quantile" needs method = "proxy"')
        return self
