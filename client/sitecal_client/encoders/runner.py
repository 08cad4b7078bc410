"""Running an encoder on a device, in the fastest arithmetic that agrees with float32."""

import copy
import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sitecal_client.encoders.fp8 import quantise
from sitecal_client.encoders.loading import Loaded
from sitecal_client.encoders.networks import Network
from sitecal_client.training.hardware import has_native_bfloat16
from sitecal_shared.arrays import Ints, Singles
from sitecal_shared.errors import SitecalError

# Well above the 0.999 that is wanted of every tile, since the first tiles are only a sample.
LEAST_COSINE = 0.9998
LEAST_FP8_COSINE = 0.99
_SAMPLE_TILES = 64
# From this many weights times tiles, compiling saves more time than it takes.
_WORTH_COMPILING = 10**14

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype = torch.float32
    mixed: bool = False  # float32 weights and sums, with 16-bit products
    fp8: bool = False

    def __str__(self) -> str:
        name = "fp8" if self.fp8 else str(self.dtype).removeprefix("torch.")
        return f"mixed {name}" if self.mixed else name


@dataclass(frozen=True)
class Started:
    tiles: Tensor
    vectors: Tensor  # on their way to the host
    arrived: torch.cuda.Event | None


class Runner:
    """Takes tiles × 3 × pixels × pixels bytes. `prepare` comes first."""

    def __init__(
        self, loaded: Loaded, device: torch.device, *, batch: int | None = None, fp8: bool = False
    ) -> None:
        if fp8 and not has_fp8(device):
            raise SitecalError("fp8 needs an NVIDIA Ada or Hopper GPU, or later. Omit --fp8.")
        self.loaded, self.device, self._fp8 = loaded, device, fp8
        preprocessing = loaded.encoder.preprocessing
        self.batch = batch or _batch(device, preprocessing.pixels)
        self.precision, self.compiled = Precision(), False
        self.prepared = False
        self._network = loaded.network
        mean, std = torch.tensor(preprocessing.mean_and_std, device=device).view(2, 3, 1, 1)
        self._scale, self._shift = 1 / (255 * std), -mean / std

    @torch.no_grad()
    def prepare(self, tiles: Tensor, *, expected_tiles: int, compile: bool | None = None) -> None:
        """On the first tiles: chooses the arithmetic, and compiles if the job will repay it."""
        if precisions := _precisions(self.device, self._fp8):
            self._choose(precisions, tiles[:: -(-len(tiles) // _SAMPLE_TILES)])
        if compile is None:
            weights = sum(weight.numel() for weight in self.loaded.network.parameters())
            long = weights * expected_tiles >= _WORTH_COMPILING
            compile = self.device.type == "cuda" and (long or self._fp8)
        if compile:
            self._compile(tiles)
        self.prepared = True

    @torch.no_grad()
    def start(self, tiles: Tensor) -> Started:
        """Returns at once on a GPU."""
        batch = self._padded(tiles) if self.compiled else tiles
        vectors = self._forward(self._network, self.precision, batch)[: len(tiles)]
        if self.device.type == "cpu":
            return Started(tiles, vectors, None)
        vectors = vectors.to("cpu", non_blocking=True)
        arrived = torch.cuda.Event(blocking=True)
        arrived.record(torch.cuda.current_stream(self.device))
        return Started(tiles, vectors, arrived)

    @torch.no_grad()
    def finish(self, started: Started) -> Singles:
        """A tile that overflowed is done again in float32, and may overflow that too."""
        if started.arrived:
            started.arrived.synchronize()
        vectors = started.vectors.numpy()
        if len(again := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
            vectors[again] = self._exactly(started.tiles[again.tolist()]).cpu().numpy()
        return vectors

    @torch.no_grad()
    def slide_vector(self, vectors: Singles, cells: Ints) -> Singles:
        slide = self.loaded.slide_network
        assert slide is not None
        model = slide.model.to(self.device)
        inputs = [torch.from_numpy(array)[None].to(self.device) for array in (vectors, cells)]
        for half in (True, False) if self.device.type == "cuda" else (False,):
            with torch.autocast(self.device.type, torch.float16, enabled=half):
                vector = slide.vector(model, *inputs).float().reshape(1, -1)
            if vector.isfinite().all():
                break
        return vector.cpu().numpy()

    def normalised(self, tiles: Tensor, dtype: torch.dtype) -> Tensor:
        if self.device.type == "cuda":
            return torch.addcmul(self._shift, tiles, self._scale).to(dtype)
        # A CPU vectorises only along a row of like values, which a pixel's channels are not.
        return tiles.contiguous().float().mul_(self._scale).add_(self._shift).to(dtype)

    def _choose(self, precisions: list[Precision], sample: Tensor) -> None:
        exact, best = self._exactly(sample), 0.0
        for precision in precisions:
            network = _converted(self.loaded.network, self.device, precision)
            if precision.fp8 and not quantise(network, self.normalised(sample, precision.dtype)):
                raise SitecalError("This encoder has no layers that fp8 speeds up. Omit --fp8.")
            try:
                vectors = self._forward(network, precision, sample)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:  # a network that insists on float32 somewhere
                _log.debug("No %s: %s", precision, error)
                continue
            cosine = torch.cosine_similarity(vectors, exact).nan_to_num(0).min().item()
            best = max(best, cosine)
            if cosine >= (LEAST_FP8_COSINE if precision.fp8 else LEAST_COSINE):
                self._network, self.precision = network, precision
                if not precision.mixed:
                    self.loaded.network.cpu()  # until a tile overflows
                return
        if self._fp8:
            raise SitecalError(
                f"In fp8, this encoder's embeddings of your first tiles have a cosine of "
                f"{best:.4f} with float32's, and {LEAST_FP8_COSINE} is needed. Omit --fp8."
            )
        _log.warning("This encoder is not accurate in 16 bits, so it runs, slowly, in float32.")

    def _forward(self, network: Network, precision: Precision, tiles: Tensor) -> Tensor:
        inputs = self.normalised(tiles, torch.float32 if precision.mixed else precision.dtype)
        half = precision.dtype if precision.mixed else None
        with torch.autocast(self.device.type, half, enabled=precision.mixed):
            vectors: Tensor = network(inputs)
        if vectors.ndim != 2:
            raise SitecalError("This model gives no single vector for a tile. Choose another.")
        return vectors.float().contiguous()

    def _exactly(self, tiles: Tensor) -> Tensor:
        network = self.loaded.network.to(self.device)
        parts = tiles.split(max(1, self.batch // 4))
        return torch.cat([self._forward(network, Precision(), part) for part in parts])

    def _padded(self, tiles: Tensor) -> Tensor:
        """One shape, so one compilation."""
        if len(tiles) == self.batch:
            return tiles
        return torch.cat([tiles, tiles[:1].expand(self.batch - len(tiles), -1, -1, -1)])

    def _compile(self, tiles: Tensor) -> None:
        """Block by block: they share their code, so one compilation serves them all."""
        network = _converted(self._network, self.device, None)
        for block in (blocks := network.blocks()):
            block.compile(dynamic=False)
        try:
            self._forward(network, self.precision, self._padded(tiles))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton needs Linux, a C compiler and a writable folder
            _log.warning("Embedding without compiled kernels, which is slower: %s", error)
        else:
            self._network, self.compiled = network, bool(blocks)


def has_fp8(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)


def _precisions(device: torch.device, fp8: bool) -> list[Precision]:
    """Fastest first."""
    if fp8:
        return [Precision(half, fp8=True) for half in (torch.float16, torch.bfloat16)]
    # bfloat16 takes a few real tiles below a cosine of 0.999, and a CPU has nothing else to offer.
    if device.type == "cpu":
        return []
    wide = [Precision(torch.bfloat16, mixed=True)] if has_native_bfloat16(device) else []
    return [Precision(torch.float16), Precision(torch.float16, mixed=True), *wide]


def _converted(network: Network, device: torch.device, precision: Precision | None) -> Network:
    """A copy, which shares every weight that does not have to change."""
    dtype = None if precision is None or precision.mixed else precision.dtype
    copies: dict[int, Tensor] = {}
    for tensor in (*network.parameters(), *network.buffers()):
        moved = tensor.to(device, dtype if tensor.is_floating_point() else None)
        is_weight = isinstance(tensor, nn.Parameter)
        copies[id(tensor)] = nn.Parameter(moved, requires_grad=False) if is_weight else moved
    return copy.deepcopy(network, copies)


def _batch(device: torch.device, pixels: int) -> int:
    if device.type == "cpu":
        tiles = 16
    else:
        tiles = 256 if torch.cuda.get_device_properties(device).total_memory > 20 << 30 else 64
    return max(1, tiles * 224**2 // max(pixels, 224) ** 2)
