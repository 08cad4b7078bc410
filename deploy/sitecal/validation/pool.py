"""Jobs shared among worker processes. Each has one thread, so their number changes no result."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from threading import Lock

from sitecal.validation.capacity import default_workers, visible_gpus
from sitecal.validation.jobs import Job, News
from sitecal.validation.materials import Bench
from sitecal.validation.runs import RunKey
from sitecal_server.rounds.ongoing import Progress
from sitecal_shared.errors import SitecalError

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_KEPT = "Finished runs are kept, and the same command goes on from them."


def run_jobs(bench: Bench, jobs: Sequence[Job], workers: int | None, progress: Progress) -> None:
    gpus = visible_gpus()
    count = min(workers or default_workers(bench, len(gpus)), len(jobs))
    waiting, total, done, lock = iter(jobs), sum(len(job.keys) for job in jobs), 0, Lock()
    progress(f"Running 0 of {total:,}, with {count} worker(s)", 0)

    def next_job() -> Job | None:
        with lock:
            return next(waiting, None)

    def feed(worker: subprocess.Popen[bytes]) -> None:
        nonlocal done
        assert worker.stdin and worker.stdout
        while job := next_job():
            with suppress(BrokenPipeError):  # its status says why
                worker.stdin.write(job.model_dump_json().encode() + b"\n")
                worker.stdin.flush()
            for key in job.keys:
                _require_success(worker, worker.stdout.readline(), key)
                with lock:
                    done += 1
                    progress(f"Ran {done:,} of {total:,}: {_described(key)}", done / total)

    processes: list[subprocess.Popen[bytes]] = []
    with ThreadPoolExecutor(count) as pool:
        try:
            for number in range(count):
                processes.append(_start(bench, gpus[number % len(gpus)] if gpus else None))
            for fed in as_completed([pool.submit(feed, worker) for worker in processes]):
                fed.result()
        finally:
            for worker in processes:
                worker.kill()
            pool.shutdown()
            for worker in processes:
                with suppress(BrokenPipeError):
                    worker.communicate()


def _start(bench: Bench, gpu: str | None) -> subprocess.Popen[bytes]:
    environment = os.environ | dict.fromkeys(_THREADS, "1")
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "sitecal.validation.worker", bench.out],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment if gpu is None else environment | {"CUDA_VISIBLE_DEVICES": gpu},
        start_new_session=True,  # Ctrl-C goes to the parent, which stops the workers
    )


def _require_success(worker: subprocess.Popen[bytes], line: bytes, key: RunKey) -> None:
    if not line:
        raise SitecalError(f"The worker on {_described(key)} {_fate(worker.wait())} {_KEPT}")
    if error := News.model_validate_json(line).error:
        raise SitecalError(f"In {_described(key)}: {error}\n{_KEPT}")


def _fate(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, as happens when memory runs out. Use fewer --workers."
    if status < 0:
        return f"crashed: {signal.strsignal(-status)}."
    return f"ended with status {status}, and printed why on standard error."


def _described(key: RunKey) -> str:
    arm = f"without {key.left_out}" if key.left_out else key.arm
    return f"{key.variant}, repeat {key.repeat + 1}, {arm}"
