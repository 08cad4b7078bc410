"""[model.backbone] and [training.augmentation], for the heads that read pixels."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from sitecal_shared.limits import MAX_BAG_TILES, MAX_PATCH_PIXELS
from sitecal_shared.settings.base import Settings

Chance = Annotated[float, Field(ge=0, le=1)]


class BackboneSettings(Settings):
    # One of timm's architectures, and after a dot the tag of its pretrained weights. The pattern
    # has no room for a path or a repository.
    name: Annotated[str, StringConstraints(pattern=r"^[a-z0-9_]{1,60}(\.[a-z0-9_-]{1,80})?$")]
    # Of the file of pretrained weights. None: from scratch.
    sha256: (
        Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)] | None
    ) = None
    trained_stages: int | None = Field(default=None, ge=0, le=200)  # the last ones. None: all
    # Across what the network sees. None: the architecture's own.
    pixels: int | None = Field(default=None, ge=32, le=MAX_PATCH_PIXELS)
    crop: float = Field(default=1.0, ge=0.25, le=1)  # the central share of a tile's side to keep
    stain: Literal["none", "macenko", "reinhard"] = "none"
    # For whole slides.
    tile_um: float = Field(default=302, ge=1, le=100_000)
    tiles_per_slide: int = Field(default=1000, ge=1, le=MAX_BAG_TILES)

    @property
    def architecture(self) -> str:
        return self.name.partition(".")[0]

    @model_validator(mode="after")
    def _pretrained_weights_are_pinned(self) -> Self:
        if self.sha256 is None and self.name != self.architecture:
            raise ValueError(
                f"{self.name} names pretrained weights, so give their file's sha256, which "
                f"`sitecal backbone pin {self.name}` prints. To train from scratch, write "
                f'name = "{self.architecture}"'
            )
        if self.sha256 is None and self.trained_stages is not None:
            raise ValueError(
                "trained_stages would leave the other stages at random. Remove it, or name "
                "pretrained weights"
            )
        return self


class AugmentationSettings(Settings):
    flips: bool = True  # with quarter turns: each of a square's eight symmetries alike
    jpeg: Chance = 0.5  # the share of tiles compressed, at a quality from 50 to 100
    blur: Chance = 0.1  # the share blurred, with a sigma from 0.5 to 2 pixels
