"""The [model.slide_encoder] section of a study file."""

from typing import Self

from pydantic import Field, model_validator

from sitecal_shared.settings.base import Settings


class SlideEncoderSettings(Settings):
    # Of the checkpoint's file, which each site brings itself.
    sha256: str = Field(pattern="^[0-9a-fA-F]{64}$")
    # Prov-GigaPath's makers read the eleventh of its twelve.
    layers: int = Field(default=11, ge=1, le=64)
    trained_layers: int = Field(default=1, ge=0, le=64)

    @model_validator(mode="after")
    def _trained_are_used(self) -> Self:
        if self.trained_layers > self.layers:
            raise ValueError(f"trained_layers is above layers; make it {self.layers} at most")
        return self
