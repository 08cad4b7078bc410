"""Settings in TOML files, and changes to them from the command line."""

import copy
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from sitecal_shared.errors import SitecalError, explain
from sitecal_shared.limits import MAX_SETTINGS_BYTES, MAX_SETTINGS_DEPTH
from sitecal_shared.record import Record

R = TypeVar("R", bound=Record)
# tomllib's time and memory grow with the square of a key's parts.
_KEY_PART = r"""\.[ \t]*(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_SETTINGS_DEPTH}}}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        _refuse_if_large(path.stat().st_size, path)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SitecalError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise SitecalError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return parse_toml(text, source=path)


def parse_toml(text: str, *, source: object) -> dict[str, Any]:
    _refuse_if_large(len(text.encode(errors="replace")), source)
    if _DEEP_KEY.search(text):
        raise _too_deep(source)
    try:
        settings = tomllib.loads(text)
    except RecursionError as error:
        raise _too_deep(source) from error
    except ValueError as error:
        at = re.search(r"at line (\d+)", str(error))
        # Quoted by repr, which shows a no-break space.
        line = " in " + repr(text.split("\n")[int(at[1]) - 1].strip()[:80]) if at else ""
        raise SitecalError(
            f"{source} is not valid TOML: {error}{line}. Write each setting as key = value, "
            'with text in straight quotes ("..."), / in paths and a point in decimals. A key '
            "needs those quotes too if it has a space, an accent or a sign other than _ and -."
        ) from error
    if any(len(key) > MAX_SETTINGS_DEPTH for key, _ in _within(settings)):
        raise _too_deep(source)
    return settings


def _within(
    value: object, key: tuple[object, ...] = ()
) -> Iterator[tuple[tuple[object, ...], object]]:
    """Every value at any depth, each table or list before what it holds."""
    yield key, value
    if isinstance(value, dict | Record | list | tuple):
        parts = enumerate(value) if isinstance(value, list | tuple) else dict(value).items()
        for name, part in parts:
            yield from _within(part, (*key, name))


def _too_deep(source: object) -> SitecalError:
    return SitecalError(
        f"{source} nests too deeply: the limit is {MAX_SETTINGS_DEPTH} levels. "
        "Check that it is the right file."
    )


def _refuse_if_large(size: int, source: object) -> None:
    if size > MAX_SETTINGS_BYTES:
        raise SitecalError(
            f"{source} is over the limit of {MAX_SETTINGS_BYTES:,} bytes for a settings file. "
            "Check that it is the right file."
        )


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    """`key=value` pairs. A value is TOML or, failing that, plain text."""
    changes: dict[str, object] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise SitecalError(
                f"{assignment!r} is not a setting. Write KEY=VALUE, as in calibration.alpha=0.05."
            )
        try:
            changes[key.strip()] = parse_toml(f"value = {text}", source="--set")["value"]
        except SitecalError:
            # A word processor's quotation marks are no part of the value.
            changes[key.strip()] = re.sub(
                r"^[\u201c\u2018](.*)[\u201d\u2019]$", r"\1", text.strip()
            )
    return changes


def with_changes(settings: Mapping[str, Any], changes: Mapping[str, object]) -> dict[str, Any]:
    """A copy in which each dotted key has its new value."""
    changed = copy.deepcopy(dict(settings))
    for key, value in changes.items():
        *tables, leaf = key.split(".")
        if len(tables) >= MAX_SETTINGS_DEPTH:
            raise _too_deep(f"The key {key[:40]}")
        table = changed
        for name in tables:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise SitecalError(f"Cannot set {key}: {name} is one value. Set {name} itself.")
        table[leaf] = value
    return changed


def validated(
    kind: type[R], settings: Mapping[str, Any], *, source: object, changed: Collection[str] = ()
) -> R:
    """`changed` holds the dotted keys that came from options, and not from `source`."""
    try:
        record = kind.model_validate(settings)
    except ValidationError as error:
        keys = (".".join(map(str, fault["loc"])) for fault in error.errors())
        sources = dict.fromkeys("the options" if key in changed else str(source) for key in keys)
        source = " and ".join(sources)
        raise SitecalError(f"Mend these settings in {source}:\n{explain(error, kind)}") from error
    for key, value in _within(record):
        if isinstance(value, Path) and re.search(r"[\b\t\n\f\r]", str(value)):
            raise SitecalError(
                f"In {source}, {'.'.join(map(str, key))} reads as {str(value)!r}: between double "
                "quotes, \\t is a tab and \\n a new line. Write the path with /."
            )
    return record
