"""Errors that a user can mend."""

from collections.abc import Iterable, Iterator
from typing import get_args

from pydantic import BaseModel, ValidationError


class SitecalError(Exception):
    """The message names the cause and the cure. The command prints it and exits 2.

    Raised at a site, it may name patients, so its text never leaves that site.
    """


def listing(names: Iterable[object], most: int = 5) -> str:
    """'a', 'b' and 3 more."""
    quoted = [repr(str(name)) for name in names]
    rest = len(quoted) - most
    return ", ".join(quoted[:most]) + (f" and {rest} more" if rest > 0 else "")


def explain(error: ValidationError, kind: type[BaseModel] | None = None) -> str:
    """One line for each wrong setting. Given their `kind`, it says where a stray key belongs."""
    lines, known = [], list(_keys(kind)) if kind else []
    for fault in error.errors(include_url=False)[:10]:
        key = ".".join(str(part) for part in fault["loc"])
        if fault["type"] == "extra_forbidden":
            cause = "unknown key; check its spelling, and the [table] that it is under"
            if meant := [name for name in known if name.split(".")[-1] == fault["loc"][-1]]:
                cause = f"unknown key here; write {' or '.join(meant)}"
                cause += "" if "." in meant[0] else ", outside any [table]"
        elif fault["type"] == "model_type":
            cause = "a table of settings, and not one value"
            inside = [name for name in known if name.rpartition(".")[0] == key]
            cause += f"; set one of its keys, such as {inside[0]}" if inside else ""
        elif fault["type"] == "missing":
            cause = "missing; add it"
        elif fault["type"] == "tuple_type":
            cause = 'write a list, as in ["A", "B"]'
        elif fault["type"] == "value_error":
            cause = fault["msg"].removeprefix("Value error, ")
        else:
            cause = f"{fault['msg']}, not {str(fault['input'])[:60]!r}"
        lines.append(f"  {key}: {cause}" if key else f"  {cause}")
    return "\n".join(lines)


def _keys(kind: type[BaseModel]) -> Iterator[str]:
    """Dotted, through every table."""
    for name, field in kind.model_fields.items():
        yield name
        for option in (field.annotation, *get_args(field.annotation)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                yield from (f"{name}.{key}" for key in _keys(option))
