"""`Ops` for training in bfloat16 on a GPU, with one kernel between matrix products."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import triton
from torch import Tensor, nn

from sitecal_client.models import kernels
from sitecal_client.models.ops import Dropout, Noise, Ops


class FusedOps(Ops):
    noise: Noise

    def hidden(self, tiles: Tensor, layer: nn.Linear, *, before: float, after: float) -> Tensor:
        drops = self.dropout(before), self.dropout(after)
        hidden: Tensor = _Hidden.apply(tiles, layer.weight, layer.bias, self.noise, *drops)
        return hidden

    def gated_scores(
        self, hidden: Tensor, gate: nn.Linear, score: nn.Linear, rate: float
    ) -> Tensor:
        weights = gate.weight, gate.bias, score.weight
        scores: Tensor = _GatedScores.apply(hidden, *weights, self.noise, self.gate_dropout(rate))
        return scores

    def _drop(self, values: Tensor, drop: Dropout) -> Tensor:
        """Not in place: all noise is of one buffer, and `hidden` saves a part for its gradient."""
        return values * self.noise(tuple(values.shape)).ge(drop.cut) if drop.cut else values


def standardised(raw: Tensor, rows: Tensor, mean: Tensor, gain: Tensor) -> Tensor:
    """(raw[rows] - mean) * gain, in bfloat16."""
    out = raw.new_empty((len(rows), raw.shape[1]), dtype=torch.bfloat16)
    kernels.standardise[_grid(out)](raw, rows, mean, gain, out, *out.shape)
    return out


def compile_kernels() -> None:
    """Launch every kernel once. Threads let them compile side by side."""
    half = torch.zeros((16, 32), dtype=torch.bfloat16, device="cuda")
    single, noise, raw, rows = half.float(), half.byte(), half.half(), half.long()
    launches: list[tuple[Any, ...]] = [
        (kernels.standardise, raw, rows, single, single, half),
        (kernels.drop, half, None, noise, 0, 1.0, half),
        (kernels.drop, half, single, noise, 0, 1.0, half),
        (kernels.hidden_backward, half, half, 1.0, half, single),
        (kernels.gate_forward, half, single, single, noise, 0, 1.0, single),
        (kernels.gate_backward, single, half, single, single, noise, 0, 1.0, half, single),
    ]
    # Triton sets itself up on first use, which each thread would otherwise repeat.
    triton.runtime.driver.active.get_current_target()
    with ThreadPoolExecutor(len(launches)) as pool:
        for done in [pool.submit(kernel[1, 1], *args, 16, 16) for kernel, *args in launches]:
            done.result()


class _Hidden(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        tiles: Tensor,
        weight: Tensor,
        bias: Tensor,
        noise: Noise,
        before: Dropout,
        after: Dropout,
    ) -> Tensor:
        weight, first_noise = weight.to(tiles.dtype), noise(tuple(tiles.shape))
        dropped = _dropped(tiles, None, first_noise, before)
        linear = dropped @ weight.T
        hidden = _dropped(linear, bias, noise(tuple(linear.shape)), after)
        ctx.save_for_backward(dropped, weight, hidden, first_noise)
        ctx.drops = before, after
        return hidden

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        dropped, weight, hidden, first_noise = ctx.saved_tensors
        before, after = ctx.drops
        grid = _grid(hidden)
        slope = torch.empty_like(hidden)
        partial = hidden.new_empty((hidden.shape[1], grid[0]), dtype=torch.float32)
        kernels.hidden_backward[grid](
            upstream.contiguous(), hidden, after.scale, slope, partial, *hidden.shape
        )
        by_tiles = None
        if ctx.needs_input_grad[0]:
            by_tiles = _dropped(slope @ weight, None, first_noise, before)
        by_weight = torch.mm(slope.T, dropped, out_dtype=torch.float32)
        return by_tiles, by_weight, partial.sum(1), None, None, None


class _GatedScores(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        score: Tensor,
        noise: Noise,
        drop: Dropout,
    ) -> Tensor:
        weight, drawn = weight.to(hidden.dtype), noise((len(hidden), score.shape[1]))
        linear = hidden @ weight.T
        grid = _grid(drawn)
        partial = bias.new_empty((grid[1], len(hidden)))
        kernels.gate_forward[grid](
            linear, bias, score, drawn, drop.cut, drop.scale, partial, *drawn.shape
        )
        ctx.save_for_backward(hidden, weight, linear, bias, score, drawn)
        ctx.drop = drop
        return partial.sum(0)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, linear, bias, score, drawn = ctx.saved_tensors
        grid, width = _grid(drawn), drawn.shape[1]
        slope, partial = torch.empty_like(linear), bias.new_empty((3 * width, grid[0]))
        inputs = upstream.contiguous(), linear, bias, score, drawn, ctx.drop.cut, ctx.drop.scale
        kernels.gate_backward[grid](*inputs, slope, partial, *drawn.shape)
        by_bias, by_score = partial.sum(1).split([2 * width, width])
        by_weight = torch.mm(slope.T, hidden, out_dtype=torch.float32)
        return slope @ weight, by_weight, by_bias, by_score[None], None, None


def _dropped(values: Tensor, relu_bias: Tensor | None, noise: Tensor, drop: Dropout) -> Tensor:
    out = values.new_empty(values.shape)
    kernels.drop[_grid(out)](
        values.contiguous(), relu_bias, noise, drop.cut, drop.scale, out, *out.shape
    )
    return out


def _grid(matrix: Tensor) -> tuple[int, int]:
    length, width = matrix.shape
    return -(-length // kernels.ROWS.value), -(-width // kernels.COLUMNS.value)
