"""LongNet's dilated attention, as Prov-GigaPath's slide encoder was trained with it."""

import torch
from torch import Tensor
from torch.nn import functional

from sitecal_client.models.attention import attend_with_masses

HEADS = 16
# In each pattern a token attends within its segment, to one token in every `stride`.
PATTERNS = ((1024, 1), (5792, 2), (32_768, 4), (185_363, 8), (1_048_576, 16))


def dilated_attention(query: Tensor, key: Tensor, value: Tensor, lengths: Tensor) -> Tensor:
    """Each is [B, N, H], with N a multiple of every stride, and zeros past its bag's length.

    The patterns are mixed by their softmaxes' denominators, which carry no gradient.
    """
    tokens = query.shape[1]
    outputs, masses = [], []
    for segment, stride in PATTERNS:
        size = min(segment, tokens)
        queries, keys, values = (_sparse(part, size, stride) for part in (query, key, value))
        # As in pretraining, the zeros that fill a bag's last segment or stride count as keys.
        counts = torch.where(lengths > segment, keys.shape[2], (lengths + stride - 1) // stride)
        counts = counts[:, None].expand(-1, len(keys) // len(key)).flatten()
        mixed, mass = attend_with_masses(queries, keys, values, counts)
        outputs.append(mixed)
        masses.append(_dense(mass, len(query), tokens, stride, -torch.inf))
    total = torch.zeros_like(query)
    shares = torch.stack(masses).softmax(0).to(query.dtype)
    for (segment, stride), mixed, share in zip(PATTERNS, outputs, shares, strict=True):
        weighted = mixed * _sparse(share, min(segment, tokens), stride)
        total = total + _dense(weighted, len(query), tokens, stride, 0)
    return total


def _sparse(tokens: Tensor, size: int, stride: int) -> Tensor:
    """[B, N, H] to [B × segments, heads, size / stride, H / heads]."""
    if missing := -tokens.shape[1] % size:
        tokens = functional.pad(tokens, (0, 0, 0, missing))
    own = _own_tokens(tokens.reshape(-1, size, tokens.shape[2]), stride)
    return own.flatten(2, 3).contiguous().transpose(1, 2)


def _dense(sparse: Tensor, bags: int, tokens: int, stride: int, elsewhere: float) -> Tensor:
    """The reverse of `_sparse`."""
    segments, _, rows, depth = sparse.shape
    dense = sparse.new_full((segments, rows * stride, HEADS * depth), elsewhere)
    _own_tokens(dense, stride).copy_(sparse.transpose(1, 2).unflatten(2, (stride, -1)))
    return dense.view(bags, -1, HEADS * depth)[:, :tokens]


def _own_tokens(segments: Tensor, stride: int) -> Tensor:
    """A view. The heads form `stride` groups, and each group starts one token after the last."""
    count, size, width = segments.shape
    split = segments.view(count, size // stride, stride, stride, HEADS // stride, width // HEADS)
    return split.diagonal(dim1=2, dim2=3).movedim(-1, 2)
