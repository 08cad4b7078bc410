"""What has to be known of an encoder to feed it and to build it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sitecal_shared.settings.choices import Choice

Channels = tuple[float, float, float]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Loader(Choice):
    """Names a function from an `Encoder` and the folder of its weights to a `Built`."""

    files: tuple[str, ...] = ()  # that it reads, besides the checkpoint


@dataclass(frozen=True)
class Preprocessing:
    pixels: int = 224
    resized: int | None = None  # if set, a tile is resized to this and its centre cropped
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    mean_and_std: tuple[Channels, Channels] = IMAGENET

    @property
    def before_crop(self) -> int:
        return self.resized or self.pixels


@dataclass(frozen=True)
class Encoder:
    name: str
    repository: str  # on the Hugging Face hub
    loader: Loader
    pooling: str  # "cls+mean" joins the class token to the mean of the patch tokens
    tile_um: float = 128
    preprocessing: Preprocessing = Preprocessing()
    architecture: str = ""  # timm's name for it
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # One that turns the tiles' vectors into one for the slide.
    slide_encoder: Literal["titan", "gigapath"] | None = None
    publisher_code: bool = False
    # For `sitecal encoders`.
    width: int = 0
    million_weights: int = 0
    licence: str = ""
    gated: bool = True
    tested_with_real_weights: bool = False
