"""A linear layer's product, by the fastest route on this machine."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

# Below this many multiplications, setting up a convolution costs more than it saves.
_WORTH_CONVOLVING = 2**26
# oneDNN sets up and keeps a kernel for each shape. Torch sends it no fewer than 16 images.
_ROW_MULTIPLE, _IMAGES = 64, 16


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """In the precision of `inputs`."""
    weight, bias = weight.to(inputs.dtype), None if bias is None else bias.to(inputs.dtype)
    large = inputs.numel() * len(weight) >= _WORTH_CONVOLVING
    if not (large and inputs.is_cpu and inputs.dtype == torch.float32 and _convolves_faster()):
        return functional.linear(inputs, weight, bias)
    rows = inputs.flatten(0, -2)
    spare = -len(rows) % max(_ROW_MULTIPLE, 2 ** (len(rows).bit_length() - 5))
    padded = functional.pad(rows, (0, 0, 0, spare)) if spare else rows
    images = padded.reshape(_IMAGES, -1, 1, rows.shape[1]).permute(0, 3, 1, 2)
    products = functional.conv2d(images, weight[..., None, None], bias)
    flat = products.permute(0, 2, 3, 1).flatten(0, 2)
    return (flat[: len(rows)] if spare else flat).view(*inputs.shape[:-1], -1)


@cache
def _convolves_faster() -> bool:
    """Torch gives products to MKL, which reaches half of oneDNN's rate on AMD's AVX-512."""
    features = torch.cpu.get_capabilities()
    return "AMD" in str(features.get("cpu_name")) and bool(features.get("avx512_f"))
