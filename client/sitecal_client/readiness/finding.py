"""What one check found."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"  # a study would stop here
    SKIPPED = "skipped"  # it needs something that failed


@dataclass(frozen=True)
class Finding:
    status: Status
    text: str  # what was found and, unless all is well, the cure. It may name patients.
    table: tuple[tuple[str, ...], ...] = ()  # a header, then rows


def ok(text: str) -> Finding:
    return Finding(Status.OK, text)


def warning(text: str) -> Finding:
    return Finding(Status.WARNING, text)


def failed(text: str) -> Finding:
    return Finding(Status.FAILED, text)


def ok_unless(concerns: list[str], text: str) -> Finding:
    return Finding(Status.WARNING if concerns else Status.OK, "\n".join([text, *concerns]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
