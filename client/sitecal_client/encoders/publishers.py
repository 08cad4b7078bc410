"""Encoders that only their publishers' code can build. Reached only once a site has opted in."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from sitecal_client.encoders.encoder import Encoder
from sitecal_client.encoders.networks import (
    Built,
    Network,
    own_output,
    require_all,
    transformers_model,
)
from sitecal_client.encoders.weights import GIGAPATH_SLIDE_CHECKPOINT, checkpoint, read_state
from sitecal_shared.errors import SitecalError


@dataclass(frozen=True)
class SlideNetwork:
    model: nn.Module
    # From the model, the tiles' vectors (1 × N × D) and their columns and rows (1 × N × 2).
    vector: Callable[[Any, Tensor, Tensor], Tensor]


def from_conch(encoder: Encoder, folder: Path) -> Built:
    package = _package("conch.open_clip_custom", "https://github.com/mahmoodlab/CONCH")
    path = checkpoint(folder)
    model, _ = package.create_model_from_pretrained("conch_ViT-B-16", str(path))
    # Its loader passes over weights that are missing.
    state = read_state(path)
    held = {name.removeprefix("module.") for name in state}
    absent = [name for name in model.state_dict() if name not in held]
    require_all(encoder, [name for name in absent if name.startswith("visual.")], [])
    return Built(Network(model, _conch_image), state, encoder.preprocessing)


def from_titan(encoder: Encoder, folder: Path) -> Built:
    model, _ = transformers_model(encoder, folder).return_conch()
    # TITAN's code chooses this checkpoint itself, so the digest is of what it loaded.
    return Built(Network(model, own_output), model.state_dict(), encoder.preprocessing)


def titan_slide(encoder: Encoder, folder: Path) -> SlideNetwork:
    return SlideNetwork(transformers_model(encoder, folder).eval(), _titan_vector)


def gigapath_slide(encoder: Encoder, folder: Path) -> SlideNetwork:
    _package("gigapath.slide_encoder", "https://github.com/prov-gigapath/prov-gigapath")
    model = timm.create_model("gigapath_slide_enc12l768d", in_chans=1536, global_pool=True)
    saved = torch.load(folder / GIGAPATH_SLIDE_CHECKPOINT, map_location="cpu", weights_only=True)
    require_all(encoder, model.load_state_dict(saved["model"], strict=False).missing_keys, [])
    return SlideNetwork(model.eval(), _gigapath_vector)


def _package(name: str, home: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise SitecalError(f"Cannot import {name} ({error}). Install it from {home}.") from error


def _conch_image(model: Any, tiles: Tensor) -> Tensor:
    vectors: Tensor = model.encode_image(tiles, proj_contrast=False, normalize=False)
    return vectors


# Both only divide coordinates by the tile's size. Giving them the grid that they were trained on
# makes a scan's magnification, and its rounding, irrelevant.
def _titan_vector(model: Any, vectors: Tensor, cells: Tensor) -> Tensor:
    vector: Tensor = model.encode_slide_from_patch_features(vectors, cells * 512, 512)
    return vector


def _gigapath_vector(model: Any, vectors: Tensor, cells: Tensor) -> Tensor:
    by_layer: list[Tensor] = model(vectors, cells.float() * 256, all_layer_embed=True)
    return by_layer[11]
