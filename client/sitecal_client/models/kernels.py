"""Triton kernels behind `FusedOps`. Each makes one pass over its tiles, computing in float32.

Matrices are contiguous and WIDTH wide. A program takes ROWS rows and COLUMNS columns. Sums over
rows are left as one partial sum for each program, since atomic additions are not repeatable.
"""

# Triton reads annotations as part of its own language, so pointers and scalars have none.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

ROWS = tl.constexpr(32)
COLUMNS = tl.constexpr(128)

# One compilation serves every number of tiles and every dropout rate.
_kernel = triton.jit(do_not_specialize=["length", "cut"])


@triton.jit
def _block(length, WIDTH: tl.constexpr):
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    return rows, columns, (rows < length) & (columns < WIDTH)


@triton.jit
def _load(pointers, inside):
    return tl.load(pointers, inside, other=0).to(tl.float32)


@triton.jit
def _kept(noise, inside, cut, scale):
    return tl.where(tl.load(noise, inside, other=0).to(tl.int32) >= cut, scale, 0.0)


@triton.jit
def _gate(linear, bias, rows, columns, inside, WIDTH: tl.constexpr):
    at, real = linear + rows * (2 * WIDTH) + columns, columns < WIDTH
    content = _load(at, inside) + _load(bias + columns, real)
    opening = _load(at + WIDTH, inside) + _load(bias + WIDTH + columns, real)
    return 2 * tl.sigmoid(2 * content) - 1, tl.sigmoid(opening)


@_kernel
def standardise(raw, chosen, mean, gain, out, length, WIDTH: tl.constexpr):
    rows, columns, inside = _block(length, WIDTH)
    source = tl.load(chosen + rows, rows < length, other=0)
    centred = _load(raw + source * WIDTH + columns, inside) - _load(mean + columns, columns < WIDTH)
    tl.store(out + rows * WIDTH + columns, centred * _load(gain + columns, columns < WIDTH), inside)


@_kernel
def drop(values, relu_bias, noise, cut, scale, out, length, WIDTH: tl.constexpr):
    """Dropout, after a bias and ReLU unless `relu_bias` is None."""
    rows, columns, inside = _block(length, WIDTH)
    at = rows * WIDTH + columns
    value = _load(values + at, inside)
    if relu_bias is not None:
        value = tl.maximum(value + _load(relu_bias + columns, columns < WIDTH), 0.0)
    tl.store(out + at, value * _kept(noise + at, inside, cut, scale), inside)


@_kernel
def hidden_backward(upstream, hidden, scale, out, partial, length, WIDTH: tl.constexpr):
    rows, columns, inside = _block(length, WIDTH)
    at = rows * WIDTH + columns
    slope = tl.where(_load(hidden + at, inside) > 0, _load(upstream + at, inside) * scale, 0.0)
    tl.store(out + at, slope, inside)
    sums = partial + tl.program_id(0) * WIDTH + columns
    tl.store(sums, tl.sum(slope, 0, keep_dims=True), columns < WIDTH)


@_kernel
def gate_forward(linear, bias, score, noise, cut, scale, partial, length, WIDTH: tl.constexpr):
    rows, columns, inside = _block(length, WIDTH)
    content, opening = _gate(linear, bias, rows, columns, inside, WIDTH)
    kept = _kept(noise + rows * WIDTH + columns, inside, cut, scale)
    terms = content * opening * kept * _load(score + columns, columns < WIDTH)
    sums = partial + tl.program_id(1) * length + rows
    tl.store(sums, tl.sum(terms, 1, keep_dims=True), rows < length)


@_kernel
def gate_backward(
    upstream, linear, bias, score, noise, cut, scale, out, partial, length, WIDTH: tl.constexpr
):
    """`partial` gets the gradients of the two biases and of the score's weights, side by side."""
    rows, columns, inside = _block(length, WIDTH)
    real = columns < WIDTH
    content, opening = _gate(linear, bias, rows, columns, inside, WIDTH)
    kept = _kept(noise + rows * WIDTH + columns, inside, cut, scale)
    opened = _load(upstream + rows, rows < length) * kept * opening
    weighted = opened * _load(score + columns, real)
    content_slope = weighted * (1 - content * content)
    opening_slope = weighted * content * (1 - opening)
    at = out + rows * (2 * WIDTH) + columns
    tl.store(at, content_slope, inside)
    tl.store(at + WIDTH, opening_slope, inside)
    sums = partial + tl.program_id(0) * (3 * WIDTH) + columns
    tl.store(sums, tl.sum(content_slope, 0, keep_dims=True), real)
    tl.store(sums + WIDTH, tl.sum(opening_slope, 0, keep_dims=True), real)
    tl.store(sums + 2 * WIDTH, tl.sum(opened * content, 0, keep_dims=True), real)
