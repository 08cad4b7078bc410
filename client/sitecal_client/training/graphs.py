"""Steps on a GPU, replayed from CUDA graphs: launching a kernel can outlast running it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sitecal_client.models.batch import Batch, Grouping
from sitecal_client.models.head import Head
from sitecal_client.models.ops import Noise, Ops
from sitecal_client.models.pooling import BAGS_AT_ONCE
from sitecal_client.training.hardware import Arithmetic
from sitecal_client.training.stepper import Interventions, Stepper, gradient_and_loss

# Kernels are specialised for aligned pointers, and recompile for others.
_ALIGNMENT = 16


class _Carver:
    """Noise cut from one buffer, piece after piece. With no buffer it only counts the bytes."""

    def __init__(self, buffer: Tensor | None, device: torch.device) -> None:
        self._buffer, self._device = buffer, device
        self.used = 0

    def __call__(self, shape: tuple[int, ...]) -> Tensor:
        first, count = self.used, math.prod(shape)
        self.used += count + -count % _ALIGNMENT
        if self._buffer is None:
            return torch.zeros(shape, dtype=torch.uint8, device=self._device)
        return self._buffer[first : first + count].view(shape)


@dataclass(frozen=True)
class _Recording:
    """A graph, and the places that it reads its input from."""

    graph: torch.cuda.CUDAGraph
    tiles: Tensor
    bag: Tensor
    targets: Tensor
    noise_words: Tensor


class GraphedStepper(Stepper):
    """One graph for each shape of batch, all working in the same memory, and one for the update.

    Whether a batch is replayed depends on that batch alone, so results do not depend on history.
    """

    def __init__(
        self,
        head: Head,
        weight_decay: float,
        arithmetic: Arithmetic,
        interventions: Interventions | None = None,
    ) -> None:
        super().__init__(head, weight_decay, interventions)
        _, width, classes = head.architecture
        device = self._device = self._weights.device
        self._fused = arithmetic.fused
        self._tiles = torch.empty((0, width), dtype=arithmetic.dtype, device=device)
        self._bag = torch.empty(0, dtype=torch.int64, device=device)
        self._noise = torch.empty(0, dtype=torch.uint8, device=device)
        self._targets = torch.zeros((BAGS_AT_ONCE, classes), device=device)
        self._generator, self._stream = torch.Generator(device), torch.cuda.Stream(device)
        self._recordings: dict[tuple[int, int, Grouping], _Recording] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._rehearse(super().update)
        self._update = self._capture(super().update)

    def add(self, batch: Batch, targets: Tensor, seed: int) -> None:
        grouping = self._head.pooling.grouping(batch)
        batch = replace(batch, grouping=grouping)
        self._generator.manual_seed(seed)
        # A mix of groups would seldom come again, and a graph has no place for coordinates.
        if len(grouping) > 1 or batch.origin:
            self._step += self._gradient(batch, targets.to(self._device), self._fresh_noise)
            return
        shape = (batch.tiles.shape[0], batch.size, grouping)
        recording = self._recordings.get(shape)
        if recording is None:
            recording = self._recordings[shape] = self._record(batch)
        recording.tiles.copy_(batch.tiles)
        recording.bag.copy_(batch.bag)
        recording.targets.copy_(targets, non_blocking=True)
        fill_with_noise(recording.noise_words, self._generator)
        recording.graph.replay()

    def update(self) -> None:
        self._update.replay()

    def _record(self, batch: Batch) -> _Recording:
        length, targets = len(batch.tiles), self._targets[: batch.size]
        counter = _Carver(None, self._device)
        self._rehearse(lambda: self._gradient(batch, targets, counter))
        if length > len(self._tiles) or counter.used > len(self._noise):
            self._grow(max(length, len(self._tiles)), max(counter.used, len(self._noise)))
        tiles, bag = self._tiles[:length], self._bag[:length]
        noise = _Carver(self._noise, self._device)
        held = replace(batch, tiles=tiles, bag=bag)
        graph = self._capture(lambda: self._step.add_(self._gradient(held, targets, noise)))
        return _Recording(graph, tiles, bag, targets, self._noise[: noise.used].view(torch.int64))

    def _grow(self, length: int, noise_bytes: int) -> None:
        """Start afresh with the largest graph, whose working memory the smaller ones then reuse."""
        torch.cuda.synchronize(self._device)
        self._recordings.clear()
        self._pool = torch.cuda.graph_pool_handle()
        self._tiles = self._tiles.new_empty((length, self._tiles.shape[1]))
        self._bag = self._bag.new_empty(length)
        self._noise = self._noise.new_empty(noise_bytes)
        torch.cuda.empty_cache()

    def _fresh_noise(self, shape: tuple[int, ...]) -> Tensor:
        count = math.prod(shape)
        words = torch.empty(-(-count // 8), dtype=torch.int64, device=self._device)
        fill_with_noise(words, self._generator)
        return words.view(torch.uint8)[:count].view(shape)

    def _gradient(self, batch: Batch, targets: Tensor, noise: Noise) -> Tensor:
        ops = Ops(noise)
        if self._fused:
            from sitecal_client.models.fused import FusedOps  # Triton is slow to import.

            ops = FusedOps(noise)
        return gradient_and_loss(self._head, replace(batch, ops=ops), targets, self._interventions)

    def _rehearse(self, work: Callable[[], object]) -> None:
        """Load the kernels and set up the libraries, which may not happen during a capture."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            work()
        main.wait_stream(self._stream)

    def _capture(self, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            # Other threads may be reading ahead into pinned memory.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        return graph


def fill_with_noise(words: Tensor, generator: torch.Generator) -> None:
    """Only this range makes all 64 bits random."""
    words.random_(-(2**63), None, generator=generator)
