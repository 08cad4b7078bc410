"""A dense decoder on a backbone's feature maps. Its rows are small squares of an image."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sitecal_client.models.batch import Batch
from sitecal_client.models.ops import Dense, Norm, uniform_weights
from sitecal_client.models.pooling import Pooling
from sitecal_client.pixels.backbone import Backbone, input_pixels
from sitecal_client.pixels.normalisation import Statistics
from sitecal_client.segmentation.crops import CELL, Crops, thinned
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.decoder import DecoderSettings
from sitecal_shared.settings.images import BackboneSettings
from sitecal_shared.settings.model import ModelSettings

MOST_MAPS = 5


class Decoder(Pooling):
    """A feature pyramid: from the coarsest map up, each is added to the last and mixed."""

    def __init__(
        self, settings: ModelSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        assert settings.backbone
        own = settings.decoder or DecoderSettings()
        self.features = own.width
        self.backbone = Backbone(settings.backbone, rng)
        channels = _channels(self.backbone, settings.backbone)[: own.stages]
        spaced = np.linspace(len(channels) - 1, 0, min(len(channels), MOST_MAPS))
        self._stages = sorted(spaced.round().astype(int).tolist())
        if own.stages:  # what is never read must not travel
            self.backbone.network.prune_intermediate_layers(self._stages)
            self.backbone.statistics = Statistics(self.backbone.network)
        self.laterals = nn.ModuleList(Dense(channels[i], own.width, rng) for i in self._stages)
        self.mixers = nn.ModuleList(Mixer(own.width, rng) for _ in self._stages)
        # A transformer's maps are all coarse, so the last step reads the pixels too.
        self.detail = Dense(3 * CELL**2, own.width, rng)

    def forward(self, batch: Batch) -> Tensor:
        """[tiles × cells, features], tile by tile and row by row. Of `Crops`, only some cells."""
        with self.backbone.running(batch.tiles, training=batch.ops.noise is not None) as inputs:
            maps = self.backbone.network.forward_intermediates(
                inputs, indices=self._stages, stop_early=True, intermediates_only=True
            )
        pixels = functional.pixel_unshuffle(inputs, CELL).to(batch.tiles.dtype)
        hidden = None
        for stage in reversed(range(len(maps))):
            own = _each_cell(self.laterals[stage], maps[stage].to(pixels.dtype))
            if stage == 0:
                own = _resized(own, pixels) + _each_cell(self.detail, pixels)
            hidden = self.mixers[stage](own if hidden is None else own + _resized(hidden, own))
        assert hidden is not None
        cells = thinned(hidden) if isinstance(batch, Crops) else hidden
        return cells.permute(0, 2, 3, 1).reshape(-1, self.features).float()

    def pool_pieces(self, pieces: Iterable[Batch]) -> Tensor:
        return torch.cat([self(piece) for piece in pieces])

    def hidden_layers(self) -> Sequence[nn.Linear | nn.Conv2d]:
        return [layer for layer in self.mixers.modules() if isinstance(layer, nn.Conv2d)]


class Mixer(nn.Conv2d):
    """Each cell is normalised by itself, so what else a window holds cannot shift it."""

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        super().__init__(width, width, 3, bias=False)
        self.weight = uniform_weights(tuple(self.weight.shape), 9 * width, rng)
        self.norm = Norm(width)

    def forward(self, input: Tensor) -> Tensor:
        mixed = functional.conv2d(input, self.weight.to(input.dtype), padding=1)
        return _each_cell(self.norm, mixed).relu()

    def reset_parameters(self) -> None:
        """Left empty, because the inherited method draws from the process's generator."""


def _each_cell(layer: nn.Module, maps: Tensor) -> Tensor:
    changed: Tensor = layer(maps.permute(0, 2, 3, 1))
    return changed.permute(0, 3, 1, 2)


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    """As two products, since `interpolate` has no repeatable gradient on a GPU."""
    if maps.shape[2:] == like.shape[2:]:
        return maps
    count, channels, side, _ = maps.shape
    identity = torch.eye(side, device=maps.device)[None]
    weights = functional.interpolate(identity, like.shape[2], mode="linear")[0].T.to(maps.dtype)
    rows = weights @ maps.permute(0, 2, 3, 1).reshape(count, side, -1)
    both = weights @ rows.view(-1, side, channels)
    return both.view(count, len(weights), len(weights), channels).permute(0, 3, 1, 2)


def _channels(backbone: Backbone, settings: BackboneSettings) -> list[int]:
    side = input_pixels(settings)
    if not hasattr(backbone.network, "forward_intermediates"):
        raise SitecalError(
            f"timm gives no feature maps of {settings.architecture}, and a decoder needs them. "
            "Name another backbone, such as a ResNet, a ConvNeXt or a vision transformer."
        )
    if side % CELL:
        raise SitecalError(f"A decoder needs an even model.backbone.pixels, and it is {side}.")
    with torch.no_grad():
        return [stage.shape[1] for stage in backbone.maps(torch.zeros(1, 3, side, side))]
