"""The poolings that a study can name."""

from collections.abc import Callable

import numpy as np

from sitecal_client.models.abmil import GatedAttention
from sitecal_client.models.clam import Clam
from sitecal_client.models.linear import LinearProbe
from sitecal_client.models.mean import MeanPooling
from sitecal_client.models.pooling import Pooling
from sitecal_client.models.slide_encoder import SlideEncoder
from sitecal_client.models.transmil import TransMil
from sitecal_shared.settings.model import ModelSettings


def _tile_encoder(
    settings: ModelSettings, width: int, classes: int, rng: np.random.Generator
) -> Pooling:
    from sitecal_client.pixels.pooling import TileEncoder  # timm takes seconds to import

    return TileEncoder(settings, width, classes, rng)


def _decoder(
    settings: ModelSettings, width: int, classes: int, rng: np.random.Generator
) -> Pooling:
    from sitecal_client.segmentation.decoder import Decoder

    return Decoder(settings, width, classes, rng)


# From the settings, the embedding's width, the number of classes and a generator.
POOLINGS: dict[str, Callable[[ModelSettings, int, int, np.random.Generator], Pooling]] = {
    "abmil": GatedAttention,
    "clam": Clam,
    "transmil": TransMil,
    "mean": MeanPooling,
    "linear": LinearProbe,
    "slide-encoder": SlideEncoder,
    "tile": _tile_encoder,
    "decoder": _decoder,
}


def build_pooling(
    settings: ModelSettings, width: int, classes: int, rng: np.random.Generator
) -> Pooling:
    return POOLINGS[settings.head](settings, width, classes, rng)
