"""Noticing that small files have changed, without parsing them."""

from pathlib import Path

Contents = tuple[bytes | None, ...]


def contents(*paths: Path) -> Contents:
    """The bytes themselves: an edit can keep a file's size and, within a clock tick, its time."""
    return tuple(path.read_bytes() if path.exists() else None for path in paths)
