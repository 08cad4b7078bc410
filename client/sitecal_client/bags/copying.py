"""Copying bags into one half-precision file, on every core and in flat memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sitecal_client.bags.bag import BadBag, Bag
from sitecal_client.bags.casting import Cast, caster
from sitecal_shared.arrays import Floats, Ints

Halves = NDArray[np.float16]
_HALF = np.finfo(np.float16)
_WINDOW_VALUES = 1 << 23
_PAGE_VALUES = 2048
_MOST_THREADS = 32


@dataclass
class Copied:
    means: Floats
    mean_squares: Floats
    faults: dict[int, str] = field(default_factory=dict)  # by position in `bags`
    faded: set[int] = field(default_factory=set)  # too near zero for half precision
    checksum: int = 0


def copy_bags(bags: Sequence[Bag], offsets: Ints, path: Path | None) -> Copied:
    """Without a `path`, every bag is read and checked just the same, and none is kept."""
    width = bags[0].width
    copied = Copied(np.zeros((len(bags), width)), np.zeros((len(bags), width)))
    values = int(offsets[-1]) * width
    if path:
        _reserve(path, values * 2)

    def copy_window(members: range) -> int:
        shape = offsets[members.stop] - offsets[members.start], width
        window = _window(path, "r+", offsets, members, width) if path else np.zeros(shape, np.half)
        for index in members:
            start, stop = offsets[index : index + 2] - offsets[members.start]
            try:
                _copy_bag(bags[index], window[start:stop], cast, copied, index)
            except BadBag as fault:
                copied.faults[index] = str(fault)
        return _page_sum(window)

    with caster(values) as cast:
        copied.checksum = _sum_over_windows(copy_window, offsets, width)
    return copied


def checksum(path: Path, offsets: Ints, width: int) -> int:
    """Samples every page. The file is not synced, so a power cut can leave pages of zeros."""
    return _sum_over_windows(
        lambda members: _page_sum(_window(path, "r", offsets, members, width)), offsets, width
    )


def _copy_bag(bag: Bag, target: Halves, cast: Cast, copied: Copied, index: int) -> None:
    sums, squares = copied.means[index], copied.mean_squares[index]
    start, any_signal = 0, False
    for block in bag.blocks():
        stored = target[start : start + len(block)]
        exact = np.empty(block.shape)
        start += len(block)
        with np.errstate(over="ignore", invalid="ignore"):
            cast(stored, block)
            cast(exact, stored)
            sums += exact.sum(axis=0)
            squares += np.einsum("ij,ij->j", exact, exact)
        if not np.isfinite(squares).all():
            if np.isfinite(block).all():
                raise BadBag(f"values beyond ±{_HALF.max:,.0f}, which need scaling down")
            raise BadBag("missing, NaN or infinite values")
        any_signal = any_signal or bool(squares.any() or block.any())
    sums /= bag.tiles
    squares /= bag.tiles
    if any_signal and squares.max() < float(_HALF.smallest_normal) ** 2:
        copied.faded.add(index)


def _reserve(path: Path, size: int) -> None:
    """Claim the space now: a full disk kills a process that writes through a memory map."""
    with path.open("wb") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)


def _window(
    path: Path, mode: Literal["r", "r+"], offsets: Ints, members: range, width: int
) -> Halves:
    # Mapped, because writes to one file queue on its lock while page faults do not.
    start, stop = int(offsets[members.start]), int(offsets[members.stop])
    return np.asarray(np.memmap(path, np.float16, mode, start * width * 2, (stop - start, width)))


def _windows(offsets: Ints, width: int) -> Iterator[range]:
    """Runs of bags that fill a window. Tiny bags share one, as threads would only slow them."""
    _, firsts = np.unique(offsets[:-1] * width // _WINDOW_VALUES, return_index=True)
    return (range(start, stop) for start, stop in pairwise([*firsts, len(offsets) - 1]))


def _sum_over_windows(work: Callable[[range], int], offsets: Ints, width: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(min(cores or 1, _MOST_THREADS)) as pool:
        return sum(pool.map(work, _windows(offsets, width)))


def _page_sum(window: Halves) -> int:
    return int(window.reshape(-1).view(np.uint16)[::_PAGE_VALUES].sum(dtype=np.uint64))
