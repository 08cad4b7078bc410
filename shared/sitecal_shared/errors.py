"""Errors that a user can mend."""

from collections.abc import Iterable

from pydantic import ValidationError


class SitecalError(Exception):
    """The message names the cause and the cure. The command prints it and exits 2.

    Raised at a site, it may name patients, so its text never leaves that site.
    """


def listing(names: Iterable[object], most: int = 5) -> str:
    """'a', 'b' and 3 more."""
    quoted = [repr(str(name)) for name in names]
    rest = len(quoted) - most
    return ", ".join(quoted[:most]) + (f" and {rest} more" if rest > 0 else "")


def explain(error: ValidationError) -> str:
    """One line for each wrong setting."""
    lines = []
    for fault in error.errors(include_url=False)[:10]:
        key = ".".join(str(part) for part in fault["loc"])
        if fault["type"] == "extra_forbidden":
            cause = "unknown key; check its spelling, and the [table] that it is under"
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
