"""The [model] section of a study file."""

from typing import Literal

from pydantic import Field

from sitecal_shared.settings.base import DropoutRate
from sitecal_shared.settings.output import OutputSettings


class ModelSettings(OutputSettings):
    head: Literal["abmil", "mean"] = "abmil"
    # None: chosen from the embedding's width.
    hidden: int | None = Field(default=None, ge=8, le=2048)
    attention: int | None = Field(default=None, ge=8, le=2048)
    input_dropout: DropoutRate = 0.1
    dropout: DropoutRate = 0.25
    local_bias: bool = True
