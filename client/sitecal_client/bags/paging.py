"""Reading scattered rows of a mapped store that may be far larger than memory.

Left to itself, Linux fetches a wide stretch around each missing page, one stretch at a time: a
sample of 512 tiles then reads a whole slide. Told of the rows first, it fetches only those, and
all at once.
"""

import ctypes
import mmap
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sitecal_shared.arrays import Ints

# A smaller gap between two rows costs less to read than to skip.
_GAP_BYTES = 2**14

if sys.platform == "linux":
    import resource

    # Unlike mmap's own method, this lets other threads run while the disk's queue is full.
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def _blocks_read() -> int:
        return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock

else:

    def _blocks_read() -> int:
        return 0


class RowReader:
    def __init__(self, rows: NDArray[Any]) -> None:
        self._rows = rows
        # Announcing rows that are in memory already would treble the cost of copying them.
        self._on_disk = sys.platform == "linux"

    def take(self, chosen: Ints, out: NDArray[Any]) -> None:
        before = _blocks_read()
        if self._on_disk and len(chosen):
            self._announce(chosen)
        # The default mode would copy through a buffer.
        self._rows.take(chosen, axis=0, out=out, mode="clip")
        self._on_disk = _blocks_read() > before

    def _announce(self, chosen: Ints) -> None:
        size = self._rows.strides[0]
        addresses = self._rows.ctypes.data + chosen.astype(np.int64) * size
        steps = np.diff(addresses)
        breaks = np.flatnonzero((steps < 0) | (steps > size + _GAP_BYTES))
        starts = addresses[np.r_[0, breaks + 1]] // mmap.PAGESIZE * mmap.PAGESIZE
        lengths = addresses[np.r_[breaks, -1]] + size - starts
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            _madvise(start, length, mmap.MADV_WILLNEED)
