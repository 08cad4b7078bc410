"""Which device and arithmetic suit a job. No choice depends on timing or on what ran before."""

import logging
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

# Below this many numbers in a batch, a CPU spends longer preparing bfloat16 than it saves.
_CPU_HALF_NUMBERS = 100_000
# From this many numbers in a job, the GPU kernels save more time than they take to compile.
_COMPILE_NUMBERS = 10**11

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arithmetic:
    dtype: torch.dtype = torch.float32
    # Whether the per-tile work runs in compiled GPU kernels.
    fused: bool = False


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    keep_gpus_exact()
    return torch.device("cuda")


def keep_gpus_exact() -> None:
    """For the whole process. Left alone, cuDNN rounds float32 to 10 bits, which moves scores from
    a CPU's, and adds gradients in no fixed order, so that a resumed study ends elsewhere."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False


def keep_freed_memory() -> None:
    """glibc keeps twice the largest block freed so far, if that was under 32 MB (see mallopt).

    Otherwise each batch's memory goes back to the system, and a fifth of a step refetches it.
    """
    np.empty(2**25 - 2**16, np.uint8)


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def fast_arithmetic(device: torch.device, *, batch_numbers: float, batches: int) -> Arithmetic:
    """For a job of `batches` batches, each of about `batch_numbers` tiles times their width."""
    small = device.type == "cpu" and batch_numbers < _CPU_HALF_NUMBERS
    if small or not has_native_bfloat16(device):
        return Arithmetic()
    worth_compiling = device.type == "cuda" and batch_numbers * batches >= _COMPILE_NUMBERS
    return Arithmetic(torch.bfloat16, fused=worth_compiling and can_compile())


@cache
def can_compile() -> bool:
    """Triton needs Linux, a C compiler, Python's headers and a folder that it can write to."""
    try:
        from sitecal_client.models.fused import compile_kernels

        compile_kernels()
    except Exception as error:
        _log.warning("Training without compiled GPU kernels, which is slower: %s", error)
        return False
    return True


def tiles_at_once(device: torch.device, width: int) -> int:
    """Enough tiles to fill a GPU, or few enough to stay in a CPU's cache."""
    return (2**26 if device.type == "cuda" else 2**21) // max(width, 512)
