"""A timm network as a study names it. Its code is the site's own timm, and so are its weights."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import timm
import torch
from timm.models import get_pretrained_cfg, group_parameters
from torch import Tensor, nn

from sitecal_client.encoders.catalogue import find_encoder
from sitecal_client.encoders.weights import CHECKPOINTS, cached_weights
from sitecal_client.models.pretrained import pinned_state
from sitecal_client.pixels.normalisation import Statistics
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.settings.images import BackboneSettings

FOLDER_VARIABLE = "SITECAL_BACKBONE"
_drawing = Lock()


class Backbone(nn.Module):
    """Takes N × 3 × H × W, from 0 to 255. Tiles in bfloat16 are computed in it.

    Its parameters are the trained stages' weights and every running statistic.
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, settings: BackboneSettings, rng: np.random.Generator) -> None:
        super().__init__()
        seed = int(rng.integers(2**63))
        self.network: Any = copy.deepcopy(_network(settings, 0 if settings.sha256 else seed))
        self.features: int = self.network.head_hidden_size
        config = _config(settings)
        self.register_buffer("mean", 255 * torch.tensor(config.mean).view(3, 1, 1))
        self.register_buffer("gain", 1 / (255 * torch.tensor(config.std).view(3, 1, 1)))
        if settings.trained_stages is not None:
            _freeze_all_but(self.network, settings.trained_stages)
        self.statistics = Statistics(self.network)

    def forward(self, tiles: Tensor, *, training: bool = False) -> Tensor:
        """Float32 [N, features]: each tile's latent vector."""
        with self.running(tiles, training=training) as inputs:
            latent: Tensor = self.network(inputs)
        return latent.float()

    def maps(self, tiles: Tensor, *, training: bool = False) -> list[Tensor]:
        """Each stage's N × C × h × w, from the finest, in the precision of the tiles."""
        with self.running(tiles, training=training) as inputs:
            maps: list[Tensor] = self.network.forward_intermediates(inputs, intermediates_only=True)
        return maps

    @contextmanager
    def running(self, tiles: Tensor, *, training: bool) -> Iterator[Tensor]:
        """Gives the network's input. In training, normalisation uses and records the batch's own
        statistics. The network's own dropout stays off, as it would draw from a shared stream."""
        self.statistics.attach(self.network, training=training)
        inputs = ((tiles - self.mean) * self.gain).contiguous(memory_format=torch.channels_last)
        with torch.autocast(tiles.device.type, torch.bfloat16, tiles.dtype == torch.bfloat16):
            yield inputs


def input_pixels(settings: BackboneSettings) -> int:
    return settings.pixels or int(_config(settings).input_size[-1])


def checkpoints(name: str) -> list[Path]:
    """Where this site may hold the weights. It never fetches them by itself."""
    given = os.environ.get(FOLDER_VARIABLE)
    folders = [Path(given).expanduser()] if given else []
    if "." in name and (cached := cached_weights(find_encoder(name))):
        folders.append(cached)
    return [folder / file for folder in folders for file in CHECKPOINTS]


def _config(settings: BackboneSettings) -> Any:
    if not timm.is_model(settings.architecture):
        near = timm.list_models(f"{settings.architecture[:6]}*")
        hint = f", such as {listing(near, 4)}" if near else ""
        raise SitecalError(
            f"timm {timm.__version__} has no architecture {settings.architecture!r}. "
            f"Set model.backbone.name to one of its own{hint}."
        )
    try:
        return get_pretrained_cfg(settings.name)
    except RuntimeError as error:
        raise SitecalError(f"{error} Correct model.backbone.name.") from error


@lru_cache(maxsize=2)
def _network(settings: BackboneSettings, seed: int) -> Any:
    """Shared between callers, who copy it."""
    sized: dict[str, Any] = (
        {"img_size": input_pixels(settings)} if _config(settings).fixed_input_size else {}
    )
    # timm draws first weights from the process's generator.
    with _drawing, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network: nn.Module = timm.create_model(settings.name, num_classes=0, **sized).eval()
    if settings.sha256:
        _load_pretrained(network, settings, settings.sha256)
    pixels = input_pixels(settings)
    try:
        with torch.no_grad():
            network(torch.zeros(1, 3, pixels, pixels))
    except (RuntimeError, AssertionError) as error:
        raise SitecalError(
            f"{settings.architecture} cannot read tiles of {pixels} pixels ({error}). "
            "Raise model.backbone.pixels, or remove it."
        ) from error
    return network


def _load_pretrained(network: nn.Module, settings: BackboneSettings, sha256: str) -> None:
    fetch = f"run `sitecal backbone pin {settings.name}`, or " * ("." in settings.name)
    cure = f"To bring it here, {fetch}set {FOLDER_VARIABLE} to the folder that holds it."
    state = pinned_state(tuple(checkpoints(settings.name)), sha256, "backbone", cure)
    own = network.state_dict()
    if wrong := [n for n, like in own.items() if n not in state or state[n].shape != like.shape]:
        raise SitecalError(
            f"The study's pretrained weights do not fit {settings.architecture} at "
            f"{input_pixels(settings)} pixels: {listing(wrong, 3)} is missing, or has another "
            "shape. Correct model.backbone.name, or remove model.backbone.pixels."
        )
    network.load_state_dict({name: state[name] for name in own})


def _freeze_all_but(network: Any, stages: int) -> None:
    """Frozen weights become buffers, so no sum, checkpoint or release carries them."""
    groups = group_parameters(network, network.group_matcher(coarse=True))
    for number in sorted(groups)[: max(len(groups) - stages, 0)]:
        for path in groups[number]:
            owner, _, name = path.rpartition(".")
            module = network.get_submodule(owner)
            values = getattr(module, name).detach()
            delattr(module, name)
            module.register_buffer(name, values)
