"""Where a piece of work spends its time: by kernel on a GPU, and by operator on a CPU."""

import re
import time

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

_CLUTTER = re.compile(r"void |at::native::|\(anonymous namespace\)::|at::|c10::|std::")


def print_profile(work, unit, rows=14):
    """`work` returns how many of `unit` it did."""
    gpu = torch.cuda.is_initialized()
    with profile(activities=[ProfilerActivity.CUDA if gpu else ProfilerActivity.CPU]) as recorded:
        began = time.perf_counter()
        count = work()
        if gpu:
            torch.cuda.synchronize()
        elapsed = 1e6 * (time.perf_counter() - began)
    parts = sorted(
        (one.self_device_time_total if gpu else one.self_cpu_time_total, one.count, one.key)
        for one in recorded.key_averages()
        if (one.device_type == DeviceType.CUDA) == gpu
    )[::-1]
    busy, calls = (sum(part[column] for part in parts) for column in (0, 1))
    print(
        f"  For each {unit}: {elapsed / count:,.1f} µs by the clock, {busy / count:,.1f} µs in "
        f"{calls / count:,.1f} {'kernels' if gpu else 'operators'}"
    )
    for micros, calls, name in parts[:rows]:
        figures = f"{micros / busy:6.1%}{micros / count:11,.1f} µs{calls / count:7.2f} calls"
        print(f"  {figures}  {_CLUTTER.sub('', name)[:110]}", flush=True)
