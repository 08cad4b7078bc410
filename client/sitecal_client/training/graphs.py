"""Steps on a GPU, replayed from CUDA graphs: launching a kernel can outlast running it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from sitecal_client.models.batch import Batch, Grouping
from sitecal_client.models.head import Head
from sitecal_client.models.ops import Noise, Ops
from sitecal_client.training.hardware import Arithmetic
from sitecal_client.training.stepper import Interventions, Stepper, flat_gradient, loss_terms

# Kernels are specialised for aligned pointers, and recompile for others.
_ALIGNMENT = 256


class _Carver:
    """Bytes cut from one buffer, piece after piece. With no buffer it only counts them."""

    def __init__(self, buffer: Tensor | None, device: torch.device) -> None:
        self._buffer, self._device = buffer, device
        self.used = 0

    def __call__(self, shape: tuple[int, ...]) -> Tensor:
        first, count = self.used, math.prod(shape)
        self.used += count + -count % _ALIGNMENT
        if self._buffer is None:
            return torch.zeros(shape, dtype=torch.uint8, device=self._device)
        return self._buffer[first : first + count].view(shape)

    def place_for(self, tensor: Tensor) -> Tensor:
        strides = torch.empty_like(tensor, device="meta").stride()  # pixels keep channels last
        return self((tensor.nbytes,)).view(tensor.dtype).as_strided(tensor.shape, strides)


@dataclass(frozen=True)
class _Recording:
    """A graph, and the places that it reads its input from."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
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
        device = self._device = self._weights.device
        self._fused = arithmetic.fused
        self._buffer = torch.empty(0, dtype=torch.uint8, device=device)
        self._generator = torch.Generator(device)
        self._stream, self._beside = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._recordings: dict[tuple[torch.Size, int, Grouping], _Recording] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._rehearse(super().update)
        self._update = self._capture(super().update)

    def add(self, batch: Batch, targets: Tensor, seed: int) -> None:
        grouping = self._head.pooling.grouping(batch)
        batch = replace(batch, grouping=grouping)
        self._generator.manual_seed(seed)
        # A mix of groups would seldom come again, and a graph has no place for coordinates.
        if len(grouping) > 1 or batch.origin:
            self._add(batch, targets.to(self._device), self._fresh_noise)
            return
        shape = (batch.tiles.shape, batch.size, grouping)
        recording = self._recordings.get(shape)
        if recording is None:
            recording = self._recordings[shape] = self._record(batch, targets.to(self._device))
        for place, given in zip(
            recording.inputs, (targets, *_tensors(batch).values()), strict=True
        ):
            place.copy_(given, non_blocking=True)
        fill_with_noise(recording.noise_words, self._generator)
        recording.graph.replay()

    def update(self) -> None:
        self._update.replay()

    def _record(self, batch: Batch, targets: Tensor) -> _Recording:
        counter, given = _Carver(None, self._device), _tensors(batch)
        for tensor in (targets, *given.values()):
            counter.place_for(tensor)
        self._rehearse(lambda: self._add(batch, targets, counter))
        if counter.used > len(self._buffer):
            self._grow(counter.used)
        carver = _Carver(self._buffer, self._device)
        inputs = [carver.place_for(tensor) for tensor in (targets, *given.values())]
        places: dict[str, Any] = dict(zip(given, inputs[1:], strict=True))
        noise_words = self._buffer[carver.used : counter.used].view(torch.int64)
        graph = self._capture(lambda: self._add(replace(batch, **places), inputs[0], carver))
        return _Recording(graph, inputs, noise_words)

    def _grow(self, size: int) -> None:
        """Start afresh with the largest graph, whose working memory the smaller ones then reuse."""
        torch.cuda.synchronize(self._device)
        self._recordings.clear()
        self._pool = torch.cuda.graph_pool_handle()
        self._buffer = self._buffer.new_empty(size)
        torch.cuda.empty_cache()

    def _fresh_noise(self, shape: tuple[int, ...]) -> Tensor:
        count = math.prod(shape)
        words = torch.empty(-(-count // 8), dtype=torch.int64, device=self._device)
        fill_with_noise(words, self._generator)
        return words.view(torch.uint8)[:count].view(shape)

    def _add(self, batch: Batch, targets: Tensor, noise: Noise) -> None:
        """Terms after the first are chains of tiny kernels, which run in its shadow."""
        ops = Ops(noise)
        if self._fused:
            from sitecal_client.models.fused import FusedOps  # Triton is slow to import.

            ops = FusedOps(noise)
        head = self._head
        first, *others = loss_terms(head, replace(batch, ops=ops), targets, self._interventions)
        with _branch(self._beside):
            for term in others:
                self._step += flat_gradient(head, [term])
        gradient = flat_gradient(head, [first])
        torch.cuda.current_stream(self._device).wait_stream(self._beside)
        self._step += gradient

    def _rehearse(self, work: Callable[[], object]) -> None:
        """Load the kernels and set up the libraries, which may not happen during a capture."""
        # A backbone's pass moves its running statistics, which are among the weights.
        weights, step = self._weights.clone(), self._step.clone()
        with _branch(self._stream):
            work()
        torch.cuda.current_stream(self._device).wait_stream(self._stream)
        self._weights.copy_(weights)
        self._step.copy_(step)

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


@contextmanager
def _branch(stream: torch.cuda.Stream) -> Iterator[None]:
    """Work on `stream`, after all that has been asked of the current one."""
    stream.wait_stream(torch.cuda.current_stream(stream.device))
    with torch.cuda.stream(stream):
        yield


def _tensors(batch: Batch) -> dict[str, Tensor]:
    return {name: value for name, value in vars(batch).items() if isinstance(value, Tensor)}
