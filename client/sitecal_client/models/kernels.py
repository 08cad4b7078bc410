"""Triton kernels behind `FusedOps`. Each makes one pass over its tiles, computing in float32.

Matrices are contiguous, `length` by `width`. A program takes ROWS rows and COLUMNS columns.
Sums are left as one partial sum for each program, since atomic additions are not repeatable.
"""

# Triton reads annotations as part of its own language, so pointers and scalars have none.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

ROWS = tl.constexpr(32)
COLUMNS = tl.constexpr(64)

# One compilation serves every length and dropout rate, and every width that is a multiple of 16.
_kernel = triton.jit(do_not_specialize=["length", "cut"])


@triton.jit
def _block(length, width):
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    return rows, columns, (rows < length) & (columns < width)


@triton.jit
def _load(pointers, inside):
    return tl.load(pointers, inside, other=0).to(tl.float32)


@triton.jit
def _store_sums(partial, columns, values, real):
    at = partial + columns * tl.num_programs(0) + tl.program_id(0)
    tl.store(at, tl.sum(values, 0, keep_dims=True), real)


@triton.jit
def _kept(noise, inside, cut, scale):
    return tl.where(tl.load(noise, inside, other=0).to(tl.int32) >= cut, scale, 0.0)


@triton.jit
def _gate(linear, bias, rows, columns, inside, width):
    at, real = linear + rows * (2 * width) + columns, columns < width
    content = _load(at, inside) + _load(bias + columns, real)
    opening = _load(at + width, inside) + _load(bias + width + columns, real)
    return 2 * tl.sigmoid(2 * content) - 1, tl.sigmoid(opening)


@_kernel
def standardise(raw, chosen, mean, gain, out, length, width):
    rows, columns, inside = _block(length, width)
    source = tl.load(chosen + rows, rows < length, other=0)
    centred = _load(raw + source * width + columns, inside) - _load(mean + columns, columns < width)
    tl.store(out + rows * width + columns, centred * _load(gain + columns, columns < width), inside)


@_kernel
def drop(values, relu_bias, noise, cut, scale, out, length, width):
    """Dropout, after a bias and ReLU unless `relu_bias` is None."""
    rows, columns, inside = _block(length, width)
    at = rows * width + columns
    value = _load(values + at, inside)
    if relu_bias is not None:
        value = tl.maximum(value + _load(relu_bias + columns, columns < width), 0.0)
    tl.store(out + at, value * _kept(noise + at, inside, cut, scale), inside)


@_kernel
def hidden_backward(upstream, hidden, scale, out, partial, length, width):
    rows, columns, inside = _block(length, width)
    at = rows * width + columns
    slope = tl.where(_load(hidden + at, inside) > 0, _load(upstream + at, inside) * scale, 0.0)
    tl.store(out + at, slope, inside)
    _store_sums(partial, columns, slope, columns < width)


@_kernel
def gate_forward(linear, bias, score, noise, cut, scale, partial, length, width):
    rows, columns, inside = _block(length, width)
    content, opening = _gate(linear, bias, rows, columns, inside, width)
    kept = _kept(noise + rows * width + columns, inside, cut, scale)
    terms = content * opening * kept * _load(score + columns, columns < width)
    sums = partial + tl.program_id(1) * length + rows
    tl.store(sums, tl.sum(terms, 1, keep_dims=True), rows < length)


@_kernel
def gate_backward(upstream, linear, bias, score, noise, cut, scale, out, partial, length, width):
    """`partial` gets the gradients of the two biases, then that of `score`."""
    rows, columns, inside = _block(length, width)
    real = columns < width
    content, opening = _gate(linear, bias, rows, columns, inside, width)
    kept = _kept(noise + rows * width + columns, inside, cut, scale)
    opened = _load(upstream + rows, rows < length) * kept * opening
    weighted = opened * _load(score + columns, real)
    content_slope = weighted * (1 - content * content)
    opening_slope = weighted * content * (1 - opening)
    at = out + rows * (2 * width) + columns
    tl.store(at, content_slope, inside)
    tl.store(at + width, opening_slope, inside)
    _store_sums(partial, columns, content_slope, real)
    _store_sums(partial, width + columns, opening_slope, real)
    _store_sums(partial, 2 * width + columns, opened * content, real)
