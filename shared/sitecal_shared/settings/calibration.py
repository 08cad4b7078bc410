"""The [calibration] section of a study file."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from sitecal_shared.settings.base import Name, Settings, Share
from sitecal_shared.settings.choices import Choice, choosing

REPORTED_ALPHAS = (0.1, 0.05, 0.01)
GATE_SHARE = 0.05
# Every stranger who passes spends a share of α, and a gate at GATE_SHARE lets in enough of them
# for risk control to refer everyone.
GATE_SHARE_AMONG_STRANGERS = 0.2

# These have no meaning yet where labels belong to items.
FOR_PATIENTS_ONLY = ("pac_delta", "miss_risk", "max_error")

Uncertainty = Literal["total", "epistemic", "aleatoric"]

SCORES = {
    "lac": Choice(".nonconformity:lac"),
    "aps": Choice(".nonconformity:aps"),
}


def _share_of_misses(alpha: float) -> float:
    """Anything larger is the coverage, written in α's place."""
    if not 0 < alpha <= 0.5:
        raise ValueError(
            f"it is the share of misses allowed, above 0 and at most 0.5, not {alpha:g}; "
            "write 0.1 for 90% coverage, or 0.05 for 95%"
        )
    return alpha


Alpha = Annotated[float, AfterValidator(_share_of_misses)]


@choosing(score=SCORES)
class CalibrationSettings(Settings):
    alpha: Alpha = 0.1
    guarantee: Literal["auto", "overall", "class", "group"] = "auto"
    group: Name | None = None
    score: str = "lac"
    pac_delta: Share | None = None
    gate: bool = True
    # The share of a site's ordinary patients, the most shifted, that its gate sets aside.
    gate_share: Annotated[float, Field(gt=0, le=0.9)] | None = None
    ood_score: Literal["mahalanobis", "probability", "uncertainty"] = "mahalanobis"
    # The cost, from 0 to 1, of missing each class (1 if not named), and the mean cost allowed.
    miss_weights: dict[Name, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    miss_risk: Share | None = None
    # The share of reported labels that may be wrong, and the chance allowed of exceeding it.
    max_error: Annotated[float, Field(ge=0.0001, lt=1)] | None = None
    max_error_delta: Annotated[float, Field(ge=1e-9, lt=1)] = 0.1
    # The share of patients, the most uncertain, to refer whatever their sets.
    defer: Share | None = None
    defer_by: Uncertainty = "total"

    @property
    def alphas(self) -> tuple[float, ...]:
        """The study's own α first, then the others that reports show."""
        return tuple(dict.fromkeys((self.alpha, *REPORTED_ALPHAS)))

    def among_strangers(self) -> Self:
        """For a study that expects out-of-domain cases."""
        return self.model_copy(update={"gate_share": self.gate_share or GATE_SHARE_AMONG_STRANGERS})

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if (self.guarantee == "group") != (self.group is not None):
            raise ValueError('guarantee = "group" and group = "NAME" go together; set both')
        if bool(self.miss_weights) != (self.miss_risk is not None):
            raise ValueError("miss_weights and miss_risk go together; set both")
        return self
