"""Brings chosen tiles to the device, standardised: from a copy on the GPU, or streamed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sitecal_client.bags.paging import RowReader
from sitecal_client.models.batch import Batch
from sitecal_client.training.hardware import Arithmetic, tiles_at_once
from sitecal_client.training.selection import Selection
from sitecal_shared.arrays import Floats, Ints

# A smaller store stays in memory, where reading ahead costs more than it saves.
_READ_AHEAD_BYTES = 2**27
_UPLOAD_BYTES = 2**25
_BLOCK_ROWS = 2**16

Item = TypeVar("Item")

_uploader = ThreadPoolExecutor(1)


@dataclass(frozen=True)
class Standardiser:
    mean: Floats
    scale: Floats

    def __call__(self, values: Floats) -> Floats:
        return (values - self.mean) / self.scale


class RowFeed:
    """Gives the rows as they are stored."""

    def __init__(self, tiles: NDArray[np.float16 | np.uint8], device: torch.device) -> None:
        self._tiles, self._device = np.asarray(tiles), device
        self._reader = RowReader(self._tiles)
        self._dtype = torch.from_numpy(np.empty(0, tiles.dtype)).dtype
        self._resident: Future[Tensor] | None = None

    def batches(self, selections: Iterable[Selection], arithmetic: Arithmetic) -> Iterator[Batch]:
        if self._resident is not None:
            resident = self._resident.result()
            for block in _blocks(selections):
                arrays = [array for chosen in block for array in (chosen.rows, chosen.bag)]
                sent = iter(self._send(arrays))
                for chosen in block:
                    tiles = self._prepared(resident, next(sent), arithmetic)
                    yield Batch(tiles, next(sent), chosen.size)
            return
        for chosen, raw in self._read_ahead(selections, lambda chosen: chosen.rows):
            tiles = self._prepared(raw.to(self._device, non_blocking=True), None, arithmetic)
            yield Batch(tiles, self._send([chosen.bag])[0], chosen.size)

    def _prepared(self, raw: Tensor, rows: Tensor | None, arithmetic: Arithmetic) -> Tensor:
        return raw if rows is None else raw.index_select(0, rows)

    def start_upload(self) -> None:
        """Copy the store to the GPU, if that leaves a quarter of its memory for the arithmetic.

        The copy runs in the background, while the trainer sets itself up.
        """
        if self._device.type != "cuda" or self._resident is not None:
            return
        free, total = torch.cuda.mem_get_info(self._device)
        if self._tiles.nbytes <= free - total // 4:
            copy = torch.empty(self._tiles.shape, dtype=self._dtype, device=self._device)
            self._resident = _uploader.submit(self._upload, copy)

    def _upload(self, copy: Tensor) -> Tensor:
        length, width = copy.shape
        step = _UPLOAD_BYTES // (copy.element_size() * width)
        blocks = (np.arange(first, min(first + step, length)) for first in range(0, length, step))
        for rows, raw in self._read_ahead(blocks, lambda rows: rows):
            copy[rows[0] : rows[-1] + 1].copy_(raw, non_blocking=True)
        return copy

    def _read_ahead(
        self, items: Iterable[Item], rows_of: Callable[[Item], Ints]
    ) -> Iterator[tuple[Item, Tensor]]:
        """Each item in order with its tiles, while threads read the next few."""

        def read(item: Item) -> tuple[Item, Tensor]:
            return item, self._read(rows_of(item))

        if self._tiles.nbytes < _READ_AHEAD_BYTES:
            yield from map(read, items)
            return
        readers = min(8, torch.get_num_threads()) if self._device.type == "cuda" else 1
        with ThreadPoolExecutor(readers) as pool:
            waiting: deque[Future[tuple[Item, Tensor]]] = deque()
            for item in items:
                waiting.append(pool.submit(read, item))
                if len(waiting) > readers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _read(self, rows: Ints) -> Tensor:
        shape = (len(rows), self._tiles.shape[1])
        raw = torch.empty(shape, dtype=self._dtype, pin_memory=self._device.type == "cuda")
        self._reader.take(rows, raw.numpy())
        return raw

    def _send(self, arrays: list[Ints]) -> Sequence[Tensor]:
        if self._device.type != "cuda":
            return [torch.from_numpy(array) for array in arrays]
        lengths = [len(array) for array in arrays]
        joined = torch.empty(sum(lengths), dtype=torch.int64, pin_memory=True)
        np.concatenate(arrays, out=joined.numpy())
        return joined.to(self._device, non_blocking=True).split_with_sizes(lengths)


class Feed(RowFeed):
    def __init__(
        self, tiles: NDArray[np.float16], standardiser: Standardiser, device: torch.device
    ) -> None:
        super().__init__(tiles, device)
        self._mean = torch.tensor(standardiser.mean, dtype=torch.float32, device=device)
        self._gain = torch.tensor(1 / standardiser.scale, dtype=torch.float32, device=device)

    def _prepared(self, raw: Tensor, rows: Tensor | None, arithmetic: Arithmetic) -> Tensor:
        if arithmetic.fused:
            from sitecal_client.models.fused import standardised  # Triton is slow to import.

            rows = torch.arange(raw.shape[0], device=raw.device) if rows is None else rows
            return standardised(raw, rows, self._mean, self._gain)
        chosen = raw if rows is None else raw.index_select(0, rows)
        out = torch.empty_like(chosen, dtype=arithmetic.dtype)
        # In pieces, so that a long bag needs no float32 copy.
        piece = tiles_at_once(self._device, raw.shape[1])
        for source, target in zip(chosen.split(piece), out.split(piece), strict=True):
            torch.mul(source - self._mean, self._gain, out=target)
        return out


def _blocks(selections: Iterable[Selection]) -> Iterator[list[Selection]]:
    """Several selections at a time, since each transfer to the GPU is slow to start."""
    block, rows = [], 0
    for chosen in selections:
        block.append(chosen)
        rows += len(chosen.rows)
        if rows >= _BLOCK_ROWS:
            yield block
            block, rows = [], 0
    if block:
        yield block
