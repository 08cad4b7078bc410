"""Letting one stage of a pipeline run ahead of the next."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Event, Semaphore, Thread
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def ahead(items: Iterable[T], depth: int) -> Iterator[Iterator[T]]:
    """A thread makes up to `depth` items early. Its error is raised in their user's thread."""
    made: SimpleQueue[tuple[T] | BaseException | None] = SimpleQueue()
    room, stop = Semaphore(depth - 1), Event()

    def make() -> None:
        try:
            for item in items:
                made.put((item,))
                room.acquire()
                if stop.is_set():
                    break
        except BaseException as error:
            made.put(error)
        else:
            made.put(None)

    def take() -> Iterator[T]:
        while (entry := made.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            room.release()
            yield entry[0]

    thread = Thread(target=make, daemon=True)
    thread.start()
    try:
        yield take()
    finally:
        stop.set()
        room.release()
        thread.join()
