"""LongNet's dilated attention, as Prov-GigaPath's slide encoder was trained with it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

HEADS = 16
# In each pattern a token attends within its segment, to one token in every `stride`.
PATTERNS = ((1024, 1), (5792, 2), (32_768, 4), (185_363, 8), (1_048_576, 16))
_SCORES_AT_ONCE = 2**22


def dilated_attention(query: Tensor, key: Tensor, value: Tensor, lengths: Tensor) -> Tensor:
    """Each is [B, N, H], with N a multiple of every stride, and zeros past its bag's length.

    The patterns are mixed by their softmaxes' denominators, which carry no gradient.
    """
    tokens = query.shape[1]
    outputs, masses = [], []
    for segment, stride in PATTERNS:
        size = min(segment, tokens)
        queries, keys, values = (_sparse(part, size, stride) for part in (query, key, value))
        seen = _seen(lengths, segment, stride, -(-tokens // size), keys.shape[2])
        mixed = functional.scaled_dot_product_attention(queries, keys, values, seen)
        outputs.append(mixed)
        mass = _log_denominators(queries.detach(), keys.detach(), seen)
        masses.append(_dense(mass, len(query), tokens, stride, -torch.inf))
    total = torch.zeros_like(query)
    shares = torch.stack(masses).softmax(0).to(query.dtype)
    for (segment, stride), mixed, share in zip(PATTERNS, outputs, shares, strict=True):
        weighted = mixed * _sparse(share, min(segment, tokens), stride)
        total = total + _dense(weighted, len(query), tokens, stride, 0)
    return total


def _seen(lengths: Tensor, segment: int, stride: int, segments: int, keys: int) -> Tensor:
    """Which keys count. Those that fill out a bag's last segment or stride do, though zero."""
    counts = torch.where(lengths > segment, keys, (lengths + stride - 1) // stride)
    seen = torch.arange(keys, device=lengths.device) < counts[:, None]
    return seen[:, None].expand(-1, segments, -1).reshape(-1, 1, 1, keys)


def _sparse(tokens: Tensor, size: int, stride: int) -> Tensor:
    """[B, N, H] to [B × segments, heads, size / stride, H / heads]."""
    if missing := -tokens.shape[1] % size:
        tokens = functional.pad(tokens, (0, 0, 0, missing))
    own = _own_tokens(tokens.reshape(-1, size, tokens.shape[2]), stride)
    return own.flatten(2, 3).transpose(1, 2)


def _dense(sparse: Tensor, bags: int, tokens: int, stride: int, elsewhere: float) -> Tensor:
    """The reverse of `_sparse`."""
    segments, _, rows, depth = sparse.shape
    dense = sparse.new_full((segments, rows * stride, HEADS * depth), elsewhere)
    _own_tokens(dense, stride).copy_(sparse.transpose(1, 2).unflatten(2, (stride, -1)))
    return dense.view(bags, -1, HEADS * depth)[:, :tokens]


def _own_tokens(segments: Tensor, stride: int) -> Tensor:
    """A view. The heads form `stride` groups, and each group starts one token after the last."""
    split = segments.unflatten(2, (stride, HEADS // stride, -1)).unflatten(1, (-1, stride))
    return split.diagonal(dim1=2, dim2=3).movedim(-1, 2)


def _log_denominators(queries: Tensor, keys: Tensor, seen: Tensor) -> Tensor:
    """Torch's attention does not return them. They are found a few queries at a time."""
    scale, columns = 1 / math.sqrt(queries.shape[-1]), keys.mT.contiguous()
    unseen = torch.where(seen, 0.0, -torch.inf)
    at_once = _SCORES_AT_ONCE * (32 if queries.is_cuda else 1)
    rows = max(1, at_once // math.prod(keys.shape[:3]))
    parts = []
    for part in (queries * scale).split(rows, 2):
        scores = (part @ columns).float().add_(unseen)
        highest = scores.amax(-1, keepdim=True)
        # Softmax is one fused pass, where logsumexp is several.
        parts.append(highest - scores.softmax(-1).amax(-1, keepdim=True).log())
    return torch.cat(parts, 2)
