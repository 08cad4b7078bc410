"""The output layers that a study can name, each with its keys under [model]."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from sitecal_shared.settings.base import DropoutRate, Settings
from sitecal_shared.settings.choices import Choice


class OutputSettings(Settings):
    """What every layer may read."""

    output: str = "softmax"
    members: int = Field(default=1, ge=1, le=10)  # of a deep ensemble
    swag_rounds: int | None = Field(default=None, ge=2, le=20)
    draws: int = Field(default=32, ge=2, le=128)
    # How many of a patient's least uncertain tiles make the out-of-domain score by uncertainty.
    surest_tiles: int = Field(default=200, ge=1, le=10_000)

    @property
    def has_epistemic(self) -> bool:
        """Whether the model doubts its own weights."""
        return OUTPUTS[self.output].doubts or self.members > 1 or self.swag_rounds is not None

    @model_validator(mode="after")
    def _one_source_of_draws(self) -> Self:
        if self.swag_rounds and (self.output != "softmax" or self.members > 1):
            other = f"members = {self.members}" if self.members > 1 else f'output = "{self.output}"'
            raise ValueError(
                f"swag_rounds cannot go with {other}, since SWAG draws every weight of one head "
                "with a softmax output. Remove one of the two"
            )
        return self


class SngpSettings(OutputSettings):
    spectral_bound: float = Field(default=2.0, gt=0, le=100)
    kernel: Literal["rbf", "linear"] = "rbf"
    random_features: int = Field(default=1024, ge=16, le=4096)
    length_scale: float = Field(default=1.0, ge=0.01, le=1000)
    ridge: float = Field(default=1.0, ge=0.001, le=1000)
    mean_field: bool = True


class HiddenLayerSettings(OutputSettings):
    # None: the layer's own choice.
    output_width: int | None = Field(default=None, ge=8, le=2048)
    output_dropout: DropoutRate | None = None

    @model_validator(mode="after")
    def _dropout_drops(self) -> Self:
        rate = self.output_dropout
        if self.output == "mc-dropout" and rate is not None and rate < 1 / 256:
            raise ValueError('output = "mc-dropout" needs an output_dropout of 0.004 or more')
        return self


class PriorSettings(OutputSettings):
    kl_weight: float = Field(default=1.0, ge=0, le=100)


class VbllSettings(PriorSettings, HiddenLayerSettings):
    pass


class VariationalSettings(PriorSettings):
    uncertainty_weight: float = Field(default=1.0, ge=0, le=100)
    calibration_weight: float = Field(default=0.5, ge=0, le=100)


@dataclass(frozen=True)
class OutputChoice(Choice):
    doubts: bool = False  # its beliefs hold draws of its weights


OUTPUTS = {
    "softmax": OutputChoice(".softmax:SoftmaxOutput", OutputSettings),
    "sngp": OutputChoice(".sngp:GaussianProcessOutput", SngpSettings, doubts=True),
    "mc-dropout": OutputChoice(".mc_dropout:DropoutOutput", HiddenLayerSettings, doubts=True),
    "vbll": OutputChoice(".vbll:DiscriminativeOutput", VbllSettings, doubts=True),
    "vbll-generative": OutputChoice(".vbll:GenerativeOutput", VbllSettings, doubts=True),
    "variational": OutputChoice(".variational:VariationalOutput", VariationalSettings, doubts=True),
}
