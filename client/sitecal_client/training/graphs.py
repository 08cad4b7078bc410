"""Gradients on a GPU, replayed from CUDA graphs: launching a kernel can outlast running it."""

import math
import threading
from dataclasses import dataclass
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head, build_head
from sitecal_client.models.ops import Noise, Ops
from sitecal_client.models.pooling import BAGS_AT_ONCE
from sitecal_client.models.weights import tie_to_vector
from sitecal_client.training.gradient import gradient_and_loss
from sitecal_client.training.hardware import Arithmetic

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


class GraphedGradient:
    """One graph for each shape of batch, all working in the same memory.

    Every call brings all its inputs, so the sites of a simulation can share one of these.
    """

    def __init__(self, like: Head, device: torch.device, arithmetic: Arithmetic) -> None:
        settings, width, classes = like.architecture
        self._head = build_head(settings, width=width, classes=classes, seed=0).to(device)
        self._weights = tie_to_vector(self._head)
        self._device, self._fused = device, arithmetic.fused
        self._tiles = torch.empty((0, width), dtype=arithmetic.dtype, device=device)
        self._bag = torch.empty(0, dtype=torch.int64, device=device)
        self._noise = torch.empty(0, dtype=torch.uint8, device=device)
        self._targets = torch.zeros((BAGS_AT_ONCE, classes), device=device)
        self._result = torch.empty(len(self._weights) + 1, device=device)
        self._generator = torch.Generator(device)
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._recordings: dict[tuple[int, int], _Recording] = {}
        self._lock = threading.Lock()

    def __call__(self, weights: Tensor, batch: Batch, targets: Tensor, seed: int) -> Tensor:
        shape = (len(batch.tiles), batch.size)
        with self._lock, torch.cuda.device(self._device):
            recording = self._recordings.get(shape)
            if recording is None:
                recording = self._recordings[shape] = self._record(batch)
            self._weights.copy_(weights)
            recording.tiles.copy_(batch.tiles)
            recording.bag.copy_(batch.bag)
            recording.targets.copy_(targets, non_blocking=True)
            fill_with_noise(recording.noise_words, self._generator.manual_seed(seed))
            recording.graph.replay()
            return self._result.clone()

    def _record(self, batch: Batch) -> _Recording:
        length, targets = len(batch.tiles), self._targets[: batch.size]
        # A rehearsal loads the kernels, which a capture may not do, and measures the noise.
        counter = _Carver(None, self._device)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._compute(batch.tiles, batch.bag, targets, counter)
        torch.cuda.current_stream().wait_stream(self._stream)
        if length > len(self._tiles) or counter.used > len(self._noise):
            self._grow(max(length, len(self._tiles)), max(counter.used, len(self._noise)))
        tiles, bag, graph = self._tiles[:length], self._bag[:length], torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            # Other threads may be reading ahead into pinned memory.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                self._compute(tiles, bag, targets, _Carver(self._noise, self._device))
            finally:
                graph.capture_end()
        return _Recording(graph, tiles, bag, targets, self._noise[: counter.used].view(torch.int64))

    def _grow(self, length: int, noise_bytes: int) -> None:
        """Start afresh with the largest graph, whose working memory the smaller ones then reuse."""
        torch.cuda.synchronize()
        self._recordings.clear()
        self._pool = torch.cuda.graph_pool_handle()
        self._tiles = self._tiles.new_empty((length, self._tiles.shape[1]))
        self._bag = self._bag.new_empty(length)
        self._noise = self._noise.new_empty(noise_bytes)
        torch.cuda.empty_cache()

    def _compute(self, tiles: Tensor, bag: Tensor, targets: Tensor, noise: Noise) -> None:
        ops = Ops(noise)
        if self._fused:
            from sitecal_client.models.fused import FusedOps  # Triton is slow to import.

            ops = FusedOps(noise)
        batch = Batch(tiles, bag, len(targets), ops)
        self._result.copy_(gradient_and_loss(self._head, batch, targets))


def fill_with_noise(words: Tensor, generator: torch.Generator) -> None:
    """Only this range makes all 64 bits random."""
    words.random_(-(2**63), None, generator=generator)


_shared: WeakValueDictionary[object, GraphedGradient] = WeakValueDictionary()


def graphed_gradient(head: Head, device: torch.device, arithmetic: Arithmetic) -> GraphedGradient:
    """Shared by everyone who holds it, and freed with the last of them."""
    key = (head.architecture, device, arithmetic)
    gradient = _shared.get(key)
    if gradient is None:
        gradient = _shared[key] = GraphedGradient(head, device, arithmetic)
    return gradient
