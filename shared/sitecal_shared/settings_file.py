"""Settings in TOML files, and changes to them from the command line."""

import copy
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from sitecal_shared.errors import SitecalError, explain
from sitecal_shared.limits import MAX_SETTINGS_BYTES
from sitecal_shared.record import Record

R = TypeVar("R", bound=Record)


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
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise SitecalError(f"{source} nests too deeply to be settings. Check the file.") from error
    except ValueError as error:
        raise SitecalError(
            f"{source} is not valid TOML: {error}. Write each setting as key = value, "
            'with text in straight quotes ("...") and a point in decimals.'
        ) from error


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
            changes[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            changes[key.strip()] = text.strip()
    return changes


def with_changes(settings: Mapping[str, Any], changes: Mapping[str, object]) -> dict[str, Any]:
    """A copy in which each dotted key has its new value."""
    changed = copy.deepcopy(dict(settings))
    for key, value in changes.items():
        *tables, leaf = key.split(".")
        table = changed
        for name in tables:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise SitecalError(f"Cannot set {key}: {name} is one value. Set {name} itself.")
        table[leaf] = value
    return changed


def validated(kind: type[R], settings: Mapping[str, Any], *, source: object) -> R:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise SitecalError(f"Mend these settings in {source}:\n{explain(error, kind)}") from error
