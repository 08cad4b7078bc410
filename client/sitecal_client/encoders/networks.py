"""Building each kind of network from its files, strictly: a weight left at random is refused."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers.mlp import SwiGLUPacked
from timm.models._hub import load_model_config_from_path
from torch import Tensor, nn

from sitecal_client.encoders.encoder import Encoder, Preprocessing
from sitecal_client.encoders.weights import State, checkpoint, read_state
from sitecal_shared.errors import SitecalError, listing


class Network(nn.Module):
    """Normalised tiles in, a vector for each out."""

    def __init__(self, model: nn.Module, vectors: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self._vectors = model, vectors
        self.eval().requires_grad_(False)

    def forward(self, tiles: Tensor) -> Tensor:
        return self._vectors(self.model, tiles)

    def blocks(self) -> list[nn.Module]:
        """A transformer's repeated layers, which hold nearly all of its work."""
        stacks = [
            stack
            for name, stack in self.named_modules()
            if name.endswith((".blocks", ".encoder.layer", ".layers"))
            and isinstance(stack, nn.Sequential | nn.ModuleList)
        ]
        return list(max(stacks, key=len, default=[]))


@dataclass(frozen=True)
class Built:
    network: Network
    state: State  # what the digest is taken of
    preprocessing: Preprocessing
    tile_um: float | None = None  # where the files say
    scale_unknown: bool = False  # a study trained it on patches


def timm_architecture(encoder: Encoder) -> Any:
    arguments = {**encoder.arguments}
    if arguments.get("mlp_layer") == "swiglu":
        arguments["mlp_layer"] = SwiGLUPacked
    return timm.create_model(encoder.architecture, num_classes=0, **arguments)


def from_timm(encoder: Encoder, folder: Path) -> Built:
    state = read_state(checkpoint(folder))
    with torch.device("meta"):  # drawing a billion random weights takes longer than loading them
        model = timm_architecture(encoder)
    missing, unused = model.load_state_dict(state, strict=False, assign=True)
    require_all(encoder, missing, [name for name in unused if not name.startswith("fc.")])
    if encoder.pooling == "layer3-mean":
        model.layer4 = nn.Identity()
    vectors = _class_and_mean if encoder.pooling == "cls+mean" else own_output
    return Built(Network(model.float(), vectors), state, encoder.preprocessing)


def from_timm_config(encoder: Encoder, folder: Path) -> Built:
    """Any timm model, with the preprocessing that its config.json gives, less the crop."""
    config, architecture, arguments = load_model_config_from_path(folder)
    named = encoder.name.partition(".")[0]
    if timm.is_model(named) and named != architecture:
        raise SitecalError(
            f"{folder} holds a {architecture}, not a {named}. Correct --encoder or --weights."
        )
    crop = config.pop("sitecal_crop", None)  # of a backbone that a study trained
    tile_um = config.pop("sitecal_tile_um", None)
    state = read_state(checkpoint(folder))
    # With its classifier, since timm stops being strict once it has one to drop.
    config.update(state_dict=dict(state), source="", file=None, custom_load=False)
    model: Any = timm.create_model(architecture, True, config, **arguments)
    model.reset_classifier(0)
    given = model.pretrained_cfg
    preprocessing = replace(
        encoder.preprocessing,
        pixels=given["input_size"][-1],
        resized=round(given["input_size"][-1] / crop) if crop else encoder.preprocessing.resized,
        interpolation="bilinear" if given["interpolation"] == "bilinear" else "bicubic",
        mean_and_std=(tuple(given["mean"]), tuple(given["std"])),
    )
    unknown = crop is not None and tile_um is None
    return Built(Network(model, own_output), state, preprocessing, tile_um, scale_unknown=unknown)


def from_transformers(encoder: Encoder, folder: Path) -> Built:
    vectors = _pooler_output if encoder.pooling == "pooler" else _first_token
    network = Network(transformers_model(encoder, folder), vectors)
    return Built(network, read_state(checkpoint(folder)), encoder.preprocessing)


def transformers_model(encoder: Encoder, folder: Path) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise SitecalError(
            f"{encoder.name} needs another library. Run: pip install 'sitecal[transformers]'"
        ) from error
    transformers.logging.disable_progress_bar()
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        trust_remote_code=encoder.publisher_code,
        local_files_only=True,
        weights_only=True,
        dtype=torch.float32,
        output_loading_info=True,
        **encoder.arguments,
    )
    require_all(encoder, list(report["missing_keys"]), [])
    return model


def require_all(encoder: Encoder, missing: list[str], unused: list[str]) -> None:
    if missing or unused:
        fault = f"lack {listing(missing, 3)}" if missing else f"also hold {listing(unused, 3)}"
        raise SitecalError(
            f"These are not {encoder.name}'s weights: they {fault}. Check them, and that "
            "--encoder names their model."
        )


def own_output(model: Callable[[Tensor], Tensor], tiles: Tensor) -> Tensor:
    return model(tiles)


def _class_and_mean(model: Any, tiles: Tensor) -> Tensor:
    tokens = model(tiles)
    return torch.cat([tokens[:, 0], tokens[:, model.num_prefix_tokens :].mean(dim=1)], dim=1)


def _first_token(model: Any, tiles: Tensor) -> Tensor:
    tokens: Tensor = model(pixel_values=tiles).last_hidden_state
    return tokens[:, 0]


def _pooler_output(model: Any, tiles: Tensor) -> Tensor:
    vectors: Tensor = model(pixel_values=tiles).pooler_output
    return vectors
