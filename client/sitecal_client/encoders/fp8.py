"""A transformer's linear layers in 8-bit floating point."""

import torch
from torch import Tensor, nn

from sitecal_client.encoders.networks import Network

_FP8 = torch.float8_e4m3fn
_LARGEST = torch.finfo(_FP8).max
# Later tiles may excite a layer more than the first did. Beyond this margin, values saturate.
_HEADROOM = 4


class Fp8Linear(nn.Module):
    weight: Tensor
    weight_scale: Tensor
    input_scale: Tensor

    def __init__(self, linear: nn.Linear, largest_input: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight_scale", _scale(linear.weight.abs().max()))
        self.register_buffer("input_scale", _scale(largest_input.float() * _HEADROOM))
        self.register_buffer("weight", (linear.weight.float() / self.weight_scale).to(_FP8))
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).float() * self.input_scale.reciprocal()
        product = torch._scaled_mm(
            rows.clamp(-_LARGEST, _LARGEST).to(_FP8),
            self.weight.t(),
            self.input_scale,
            self.weight_scale,
            bias=self.bias,
            out_dtype=inputs.dtype,
            use_fast_accum=True,
        )
        return torch.unflatten(product, 0, inputs.shape[:-1])


def quantise(network: Network, tiles: Tensor) -> int:
    """In place, with scales that suit these normalised tiles. Returns how many layers changed."""
    largest: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        largest[layer] = inputs[0].abs().max()

    layers = [
        (parent, name, layer)
        for block in network.blocks()
        for parent in block.modules()
        for name, layer in parent.named_children()
        # The hardware multiplies only matrices whose sides are multiples of 16.
        if isinstance(layer, nn.Linear) and layer.in_features % 16 == layer.out_features % 16 == 0
    ]
    hooks = [layer.register_forward_pre_hook(note) for _, _, layer in layers]
    network(tiles)
    for hook in hooks:
        hook.remove()
    for parent, name, layer in layers:
        if layer in largest:
            setattr(parent, name, Fp8Linear(layer, largest[layer]))
    return len(largest)


def _scale(largest: Tensor) -> Tensor:
    """A power of two, so that which tiles came first has almost no effect on the rounding."""
    return torch.exp2(torch.ceil(torch.log2(largest.float().clamp(min=1e-6) / _LARGEST)))
