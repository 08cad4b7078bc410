"""A process for each device. They share the slides as separate machines would, by claiming them."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread

from sitecal_client.embedding.device import embed_on, reading_threads
from sitecal_client.embedding.folder import Outcome
from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.slides.finding import Source
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record


class _Order(Record):
    device: str
    sources: tuple[Source, ...]
    out: Path
    recipe: Recipe
    setup: Setup


class _News(Record):
    outcome: Outcome | None = None
    advance: tuple[str, float] | None = None
    error: str | None = None


def embed_in_workers(
    devices: Sequence[str],
    sources: Sequence[Source],
    out: Path,
    recipe: Recipe,
    setup: Setup,
    report: Callable[[Outcome], None],
    advance: Callable[[str, float], None],
) -> None:
    setup = setup.model_copy(update={"threads": setup.threads or reading_threads(len(devices))})

    def follow(device: str, worker: subprocess.Popen[bytes]) -> None:
        assert worker.stdin and worker.stdout
        order = _Order(device=device, sources=tuple(sources), out=out, recipe=recipe, setup=setup)
        with suppress(BrokenPipeError):  # its status says why
            worker.stdin.write(order.model_dump_json().encode() + b"\n")
            worker.stdin.flush()
        for news in map(_News.model_validate_json, worker.stdout):
            if news.error:
                raise SitecalError(news.error)
            if news.outcome:
                report(news.outcome)
            if news.advance:
                advance(*news.advance)
        if status := worker.wait():
            raise SitecalError(
                f"The process for {device} ended with status {status}. "
                "Run the command again; finished slides are kept."
            )

    command = [sys.executable, "-P", "-m", __name__]
    workers = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in devices
    ]
    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            pairs = zip(devices, workers, strict=True)
            for followed in as_completed([pool.submit(follow, *pair) for pair in pairs]):
                followed.result()
        finally:
            for worker in workers:
                worker.terminate()
    for worker in workers:
        worker.communicate()


def _work() -> None:
    # The parent decides when to stop, and its request lets a draft be removed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    order = _Order.model_validate_json(sys.stdin.buffer.readline())
    Thread(target=_die_with_parent, daemon=True).start()
    channel, lock = os.fdopen(os.dup(1), "wb"), Lock()
    os.dup2(2, 1)  # a publisher's code may print

    def tell(news: _News) -> None:
        with lock:
            channel.write(news.model_dump_json().encode() + b"\n")
            channel.flush()

    try:
        embed_on(
            order.device,
            order.sources,
            order.out,
            order.recipe,
            order.setup,
            lambda outcome: tell(_News(outcome=outcome)),
            lambda name, share: tell(_News(advance=(name, share))),
        )
    except (SitecalError, OSError) as error:
        tell(_News(error=str(error)))


def _die_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _work()
