"""A worker process: jobs in and news out, as lines of JSON. It ends with its parent."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import torch

from sitecal.validation import arms
from sitecal.validation.jobs import Job, News
from sitecal.validation.left_out import left_out
from sitecal.validation.materials import Bench
from sitecal.validation.plan import Arm
from sitecal.validation.runs import Run, RunKey, run_path, save_run
from sitecal_shared.errors import SitecalError

_ARMS: dict[Arm, Callable[[arms.Repeat], Iterator[Run]]] = {
    Arm.FEDERATED: arms.federated,
    Arm.POOLED: arms.pooled,
    Arm.ALONE: arms.alone,
    Arm.HOSPITAL_ONLY: arms.hospital_only,
    Arm.LEFT_OUT: left_out,
}


def make_runs(bench: Bench, key: RunKey) -> None:
    for run in _ARMS[key.arm](arms.Repeat(bench, key, bench.plan.variant(key.variant))):
        if not run_path(bench.out, bench.plan, run.key).exists():
            save_run(bench.out, bench.plan, run)


def main(out: str) -> None:
    lines: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        # Unbuffered, since Python cannot exit while a thread holds a buffer's lock.
        for line in os.fdopen(0, "rb", buffering=0):
            lines.put(line)
        os._exit(0)

    Thread(target=listen, daemon=True).start()
    channel = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a library may print
    bench = Bench(Path(out))
    while True:
        for key in Job.model_validate_json(lines.get()).keys:
            try:
                make_runs(bench, key)
                news = News()
            except (SitecalError, OSError) as error:
                news = News(error=str(error))
            except (MemoryError, torch.OutOfMemoryError):
                news = News(error="Memory ran out. Use fewer --workers.")
            except ImportError as error:
                news = News(error=f"{error!r}. Install sitecal again, with the extras in use.")
            channel.write(news.model_dump_json().encode() + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
