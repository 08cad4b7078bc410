"""Brings chosen tiles to the device, standardised: from a copy on the GPU, or streamed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sitecal_client.models.batch import Batch
from sitecal_client.training.hardware import Arithmetic
from sitecal_client.training.selection import Selection
from sitecal_shared.arrays import Floats, Ints

# A smaller store stays in memory, where reading ahead costs more than it saves.
_READ_AHEAD_BYTES = 2**27
_UPLOAD_BYTES = 2**25

Item = TypeVar("Item")


@dataclass(frozen=True)
class Standardiser:
    mean: Floats
    scale: Floats

    def __call__(self, values: Floats) -> Floats:
        return (values - self.mean) / self.scale


class Feed:
    def __init__(
        self, tiles: NDArray[np.float16], standardiser: Standardiser, device: torch.device
    ) -> None:
        self._tiles = np.asarray(tiles)
        self._device = device
        self._mean = torch.tensor(standardiser.mean, dtype=torch.float32, device=device)
        self._gain = torch.tensor(1 / standardiser.scale, dtype=torch.float32, device=device)

    def batches(self, selections: Iterable[Selection], arithmetic: Arithmetic) -> Iterator[Batch]:
        if self._resident is not None:
            for chosen in selections:
                rows, bag = self._send(np.concatenate([chosen.rows, chosen.bag])).chunk(2)
                yield Batch(self._standardised(self._resident, rows, arithmetic), bag, chosen.size)
            return
        for chosen, raw in self._read_ahead(selections, lambda chosen: chosen.rows):
            tiles = self._standardised(raw.to(self._device, non_blocking=True), None, arithmetic)
            yield Batch(tiles, self._send(chosen.bag), chosen.size)

    def _standardised(self, raw: Tensor, rows: Tensor | None, arithmetic: Arithmetic) -> Tensor:
        if arithmetic.fused:
            from sitecal_client.models.fused import standardised  # Triton is slow to import.

            rows = torch.arange(len(raw), device=raw.device) if rows is None else rows
            return standardised(raw, rows, self._mean, self._gain)
        chosen = raw if rows is None else raw.index_select(0, rows)
        return chosen.float().sub_(self._mean).mul_(self._gain).to(arithmetic.dtype)

    @cached_property
    def _resident(self) -> Tensor | None:
        """A copy on the GPU, if that leaves a quarter of its memory for everyone's arithmetic."""
        if self._device.type != "cuda":
            return None
        free, total = torch.cuda.mem_get_info(self._device)
        if self._tiles.nbytes > free - total // 4:
            return None
        length, width = self._tiles.shape
        copy = torch.empty((length, width), dtype=torch.float16, device=self._device)
        step = _UPLOAD_BYTES // (2 * width)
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
        raw = torch.empty(shape, dtype=torch.float16, pin_memory=self._device.type == "cuda")
        # The default mode would copy through a buffer.
        self._tiles.take(rows, axis=0, out=raw.numpy(), mode="clip")
        return raw

    def _send(self, numbers: Ints) -> Tensor:
        tensor = torch.from_numpy(numbers)
        if self._device.type != "cuda":
            return tensor
        return tensor.pin_memory().to(self._device, non_blocking=True)
