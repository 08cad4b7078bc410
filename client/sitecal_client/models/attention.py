"""Softmax attention by the fastest route at hand. Tensors are [B, heads, tokens, depth]."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# So many scores stay in a CPU's cache, or keep a GPU busy.
_CPU_SCORES, _GPU_SCORES = 2**19, 2**27


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if not _better_in_blocks(query, key):
        return functional.scaled_dot_product_attention(query, key, value)
    mixed: Tensor = _InBlocks.apply(query, key, value, [key.shape[2]] * len(key), None)
    return mixed


def attend_with_masses(
    query: Tensor, key: Tensor, value: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    """Attention to each sequence's first `counts` [B] keys.

    Also the logarithm of each softmax's denominator: float32 [B, heads, tokens, 1], no gradient.
    """
    if _better_in_blocks(query, key):
        masses = torch.empty((*query.shape[:3], 1))
        return _InBlocks.apply(query, key, value, counts.tolist(), masses), masses
    seen = torch.arange(key.shape[2], device=key.device) < counts[:, None, None, None]
    unseen = torch.where(seen, 0.0, -torch.inf).to(query.dtype)
    if query.is_cpu:
        # The kernel behind scaled_dot_product_attention, which itself drops the denominators.
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        mixed, masses = kernel(query, key, value, attn_mask=unseen)
        return mixed, masses.detach()[..., None]
    mixed = functional.scaled_dot_product_attention(query, key, value, unseen)
    return mixed, masses_alone(query, key, unseen)


@torch.no_grad()
def masses_alone(query: Tensor, key: Tensor, unseen: Tensor) -> Tensor:
    rows, columns = max(1, _GPU_SCORES // math.prod(key.shape[:3])), _scaled(key).mT
    parts = ((part @ columns).add_(unseen).float() for part in query.split(rows, 2))
    return torch.cat([scores.logsumexp(-1, keepdim=True) for scores in parts], 2)


def _better_in_blocks(query: Tensor, key: Tensor) -> bool:
    """Torch's attention on a CPU is no faster in bfloat16, though its plain products are."""
    large = query.shape[2] * key.shape[2] >= _CPU_SCORES // 8
    return query.is_cpu and query.dtype == torch.bfloat16 and large


class _InBlocks(torch.autograd.Function):
    """A few queries of one head at a time. The backward pass finds their weights again."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        counts: list[int],
        masses: Tensor | None,
    ) -> Tensor:
        query, key, value = query.contiguous(), _scaled(key).contiguous(), value.contiguous()
        ctx.save_for_backward(query, key, value)
        ctx.counts, mixed = counts, torch.empty_like(query)
        for rows, columns in _blocks(query, counts):
            scores = query[rows] @ key[columns].T
            weights = scores.softmax(1)
            torch.mm(weights, value[columns], out=mixed[rows])
            if masses is not None:
                masses[rows] = scores.amax(1, True) - weights.amax(1, True).float().log()
        return mixed

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        upstream, by_query = upstream.contiguous(), torch.empty_like(query)
        by_key, by_value = torch.zeros((2, *key.shape))
        for rows, columns in _blocks(query, ctx.counts):
            weights = (query[rows] @ key[columns].T).softmax(1)
            by_weights = upstream[rows] @ value[columns].T
            by_scores = torch._softmax_backward_data(by_weights, weights, 1, weights.dtype)
            torch.mm(by_scores, key[columns], out=by_query[rows])
            by_key[columns].add_((query[rows].T @ by_scores).T)
            by_value[columns].add_((upstream[rows].T @ weights).T)
        return by_query, _scaled(by_key).to(key.dtype), by_value.to(key.dtype), None, None


_Block = tuple[int, int, slice]


def _blocks(query: Tensor, counts: list[int]) -> Iterator[tuple[_Block, _Block]]:
    """Indices of some queries, and of their keys."""
    _, heads, tokens, _ = query.shape
    for (sequence, count), head in product(enumerate(counts), range(heads)):
        rows = max(256, _CPU_SCORES // count)
        for first in range(0, tokens, rows):
            yield (sequence, head, slice(first, first + rows)), (sequence, head, slice(count))


def _scaled(values: Tensor) -> Tensor:
    return values / math.sqrt(values.shape[-1])
