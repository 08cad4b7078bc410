"""A pretrained LongNet slide encoder, such as Prov-GigaPath's, with its last layers trained."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sitecal_client.models.batch import Batch
from sitecal_client.models.dilated import HEADS, dilated_attention
from sitecal_client.models.ops import Ops
from sitecal_client.models.pretrained import pretrained_state
from sitecal_client.models.products import linear
from sitecal_client.models.sequences import SequencePooling, rows_of
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.heads import PretrainedSettings


class _Weights(nn.Module):
    """A linear layer or a normalisation. Frozen, it is left out of the exchanged weights."""

    weight: Tensor
    bias: Tensor

    def __init__(self, state: Mapping[str, Tensor], name: str, trained: bool) -> None:
        super().__init__()
        for part in ("weight", "bias"):
            _hold(self, part, _entry(state, f"{name}.{part}"), trained)

    def linear(self, tokens: Tensor) -> Tensor:
        return linear(tokens, self.weight, self.bias)

    def norm(self, tokens: Tensor, epsilon: float = 1e-5) -> Tensor:
        weight, bias = self.weight.to(tokens.dtype), self.bias.to(tokens.dtype)
        return functional.layer_norm(tokens, weight.shape, weight, bias, epsilon)


class _Layer(nn.Module):
    def __init__(self, state: Mapping[str, Tensor], number: int, trained: bool) -> None:
        super().__init__()

        def part(name: str) -> _Weights:
            return _Weights(state, f"encoder.layers.{number}.{name}", trained)

        self.trained = trained
        self.before_attention = part("self_attn_layer_norm")
        self.query, self.key, self.value = (part(f"self_attn.{which}_proj") for which in "qkv")
        self.after_attention = part("self_attn.inner_attn_ln")
        self.out = part("self_attn.out_proj")
        self.before_widening = part("final_layer_norm")
        self.widen = part("ffn.fc1")
        self.after_widening = part("ffn.ffn_layernorm")
        self.narrow = part("ffn.fc2")

    def forward(self, tokens: Tensor, real: Tensor, ops: Ops, dropout: float) -> Tensor:
        rate = dropout if self.trained else 0
        normed = self.before_attention.norm(tokens)
        query, key, value = (
            part.linear(normed) * real[..., None] for part in (self.query, self.key, self.value)
        )
        mixed = self.after_attention.norm(dilated_attention(query, key, value, real.sum(1)))
        tokens = tokens + ops.dropped(self.out.linear(mixed), rate)
        wide = functional.gelu(self.widen.linear(self.before_widening.norm(tokens)))
        return tokens + ops.dropped(self.narrow.linear(self.after_widening.norm(wide)), rate)


class SlideEncoder(SequencePooling):
    class_token: Tensor

    def __init__(
        self, settings: PretrainedSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        own = settings.slide_encoder
        assert own, "ModelSettings requires it of this head"
        state, frozen = pretrained_state(own.sha256), own.layers - own.trained_layers
        self.dropout = settings.transformer_dropout
        _hold(self, "class_token", _entry(state, "cls_token"), not frozen)
        self.project = _Weights(state, "patch_embed.proj", not frozen)
        self.features, expected = self.project.weight.shape
        if width != expected:
            raise SitecalError(
                f"The slide encoder takes tile embeddings {expected:,} wide, and these are "
                f"{width:,} wide. Use features from the tile encoder that it was trained on."
            )
        if self.features % HEADS:
            raise SitecalError(
                f"The slide encoder's width of {self.features} does not divide among {HEADS} "
                "attention heads. Use a checkpoint with Prov-GigaPath's architecture."
            )
        self.layers = nn.ModuleList(
            _Layer(state, number, number >= frozen) for number in range(own.layers)
        )
        self.last = _Weights(state, "norm", trained=True)

    def kind(self, length: int) -> int:
        return max(length, 32).bit_length()

    def padded_size(self, longest: int) -> int:
        """Tokens, with the class token. There are few sizes, since each has a set-up cost."""
        tokens = longest + 1
        return tokens + -tokens % max(HEADS, 2 ** (tokens.bit_length() - 5))

    def forward(self, batch: Batch) -> Tensor:
        assert batch.origin, "only a PlacedFeed serves this head"
        places, mean, scale = batch.origin
        dtype = batch.tiles.dtype
        # It was trained on embeddings as they are extracted.
        embedded = self.project.linear(torch.addcmul(mean, batch.tiles, scale).to(dtype))
        embedded = embedded + _position_codes(places, self.features).to(dtype)

        def encode(firsts: Tensor, lengths: Tensor, size: int) -> Tensor:
            numbers = torch.arange(size, device=lengths.device)
            real = numbers <= lengths[:, None]
            tiles = rows_of(embedded, firsts[:, None] + numbers[:-1] % lengths[:, None])
            tokens = torch.cat([self.class_token.to(dtype).expand(len(tiles), 1, -1), tiles], 1)
            for layer in self.layers:
                tokens = layer(tokens, real, batch.ops, self.dropout)
            sums = (tokens * real[..., None])[:, 1:].sum(1, dtype=torch.float32)
            return self.last.norm(sums / lengths[:, None], 1e-6)

        return self.by_group(batch, encode)


def _position_codes(places: Tensor, width: int) -> Tensor:
    """[T, width]: the sines and cosines of a tile's row, then those of its column."""
    steps = torch.arange(width // 4, device=places.device) / (width // 4)
    angles = places.flip(1)[..., None] * 10_000.0**-steps
    return torch.cat([angles.sin(), angles.cos()], 2).flatten(1)


def _hold(module: nn.Module, name: str, tensor: Tensor, trained: bool) -> None:
    if trained:
        module.register_parameter(name, nn.Parameter(tensor.clone()))
    else:
        module.register_buffer(name, tensor, persistent=False)


def _entry(state: Mapping[str, Tensor], name: str) -> Tensor:
    if name not in state:
        raise SitecalError(
            f"The slide encoder's checkpoint has no {name}. It must have Prov-GigaPath's "
            "architecture, and no fewer layers than model.slide_encoder.layers."
        )
    return state[name]
