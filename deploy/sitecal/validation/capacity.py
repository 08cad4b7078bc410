"""How many workers this machine has room for."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from sitecal.validation.materials import Bench

# torch and pandas, a model, and its optimiser at every site.
_BASE_BYTES = 2**30
# The float32 arrays, each the size of a batch, that a training step holds at once.
_COPIES = 8
_USUAL_PATIENTS_PER_STEP = 64
_CGROUPS = Path("/sys/fs/cgroup")


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name each."""
    import torch  # takes seconds, and a finished study needs none

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def default_workers(bench: Bench, gpus: int) -> int:
    """One for each GPU or, with none, each core; fewer if they would take over half the memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(gpus or cores or 1, cores or 1)
    if memory := _memory_bytes():
        workers = min(workers, memory // 2 // _worker_bytes(bench))
    return max(workers, 1)


def _worker_bytes(bench: Bench) -> int:
    """Packed features are mapped, and shared between workers, so they do not count."""
    largest = 0
    for variant in bench.plan.variants:
        store, training = bench.features(variant).store, variant.study.training
        longest = int(np.diff(store.offsets).max())
        drawn = min(longest, training.tiles) * (
            training.patients_per_step or _USUAL_PATIENTS_PER_STEP
        )
        largest = max(largest, max(longest, drawn) * store.width)
    return _BASE_BYTES + _COPIES * 4 * largest


def _memory_bytes() -> int | None:
    """A scheduler or a container may allow less than the machine has."""
    limits = []
    with suppress(AttributeError, ValueError):  # Windows
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no file, or "max"
                limits.append(int((_CGROUPS / group / "memory.max").read_text()))
    return min(limits, default=None)
