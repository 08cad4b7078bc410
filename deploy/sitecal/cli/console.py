"""What the command prints. A user's text is never read as markup."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

# Without a terminal, as in a cluster's log, progress is a line for each tenth of the work.
LINES = 10


def say(text: str) -> None:
    out.print(text, soft_wrap=True)


def warn(text: str) -> None:
    err.print(text, style="yellow", soft_wrap=True)


class WarningLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("Starting", total=1)
        printed = 0

        def show(doing: str, done: float) -> None:
            nonlocal printed
            bar.update(task, description=doing, completed=done)
            if not err.is_terminal and int(done * LINES) > printed:
                printed = int(done * LINES)
                err.print(f"{done:4.0%} {doing}")

        yield show
