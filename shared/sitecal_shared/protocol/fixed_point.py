"""Arrays as one vector of 64-bit words, which add up exactly, modulo 2^64.

The last word is the sum of the others. That holds of a total too, unless a word has changed or
masks have not cancelled, either of which would otherwise pass for a figure.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sitecal_shared.limits import MAX_SITES, MAX_TABLE_ROWS
from sitecal_shared.protocol.faults import Fault, Refusal

Words = NDArray[np.uint64]
Totals = dict[str, NDArray[Any]]

# No sum of words this large, over the largest federation, can wrap around.
LARGEST_WORD = 2**63 // MAX_SITES
MOST_PATIENTS = MAX_SITES * MAX_TABLE_ROWS
# A backbone has millions of weights, whose temporary copies should stay in the cache.
_AT_ONCE = 2**15


class Number(Enum):
    """The value is the scale of a word."""

    COUNT = 1
    REAL = 2**24
    # Two words, whole and fraction, for moments of embeddings whose scale is not yet known.
    WIDE = 2**52


@dataclass(frozen=True)
class Part:
    shape: tuple[int, ...] = ()
    number: Number = Number.REAL

    @property
    def words(self) -> int:
        return math.prod(self.shape) * _words_each(self.number)


Layout = Mapping[str, Part]


def word_count(layout: Layout) -> int:
    return sum(part.words for part in layout.values()) + 1


def encode(layout: Layout, arrays: Mapping[str, ArrayLike]) -> Words:
    words, start = np.empty(word_count(layout), np.int64), 0
    for name, part in layout.items():
        values = np.asarray(arrays[name], dtype=np.float64)
        if values.shape != part.shape:
            raise Refusal(
                Fault.MALFORMED,
                f"The coordinator asked for '{name}' of shape {part.shape}, and its earlier steps "
                f"make that {values.shape}.",
            )
        flat = values.reshape(-1)
        own = words[start : start + part.words].reshape(_words_each(part.number), values.size)
        for first in range(0, values.size, _AT_ONCE):
            piece = slice(first, first + _AT_ONCE)
            own[:, piece] = _scaled(name, flat[piece], part.number)
        start += part.words
    words[-1] = words[:-1].sum()
    return words.view(np.uint64)


def _scaled(name: str, values: NDArray[np.float64], number: Number) -> NDArray[np.float64]:
    if not np.isfinite(values).all():
        raise Refusal(Fault.NOT_FINITE, f"This site's '{name}' holds NaN or infinity.")
    if number is Number.WIDE:
        whole = np.floor(values)
        scaled = np.stack([whole, (values - whole) * number.value])
    else:
        scaled = values * number.value
    if np.abs(scaled).max(initial=0) >= LARGEST_WORD:
        raise Refusal(Fault.NOT_FINITE, f"This site's '{name}' is too large to be summed.")
    return np.asarray(np.rint(scaled))


def _words_each(number: Number) -> int:
    return 2 if number is Number.WIDE else 1


def decode(layout: Layout, words: Words) -> Totals:
    """Raises ValueError for words that are no sum of what `encode` makes."""
    if words[:-1].sum() != words[-1]:
        raise ValueError("its check word is wrong")
    totals: Totals = {}
    start = 0
    for name, part in layout.items():
        piece = words[start : start + part.words].view(np.int64)
        start += part.words
        if part.number is Number.COUNT:
            if ((piece < 0) | (piece > MOST_PATIENTS)).any():
                raise ValueError(f"'{name}' holds an impossible count")
            totals[name] = piece.reshape(part.shape)
        elif part.number is Number.REAL:
            totals[name] = (piece / part.number.value).reshape(part.shape)
        else:
            whole, fraction = piece.reshape(2, -1)
            totals[name] = (whole + fraction / part.number.value).reshape(part.shape)
    return totals
