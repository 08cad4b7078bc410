"""Times as people read them."""

from datetime import UTC, datetime

_UNITS = ((86_400, "days"), (3600, "h"), (60, "min"))


def moment(time: datetime) -> str:
    """In this machine's time zone, which is named, since the reader may be in another."""
    there = time.astimezone()
    return f"{there.day} {there:%b %Y, %H:%M:%S %Z}"


def duration(seconds: float) -> str:
    for length, unit in _UNITS:
        if seconds >= 2 * length:
            return f"{round(seconds / length):,} {unit}"
    return f"{max(round(seconds), 0)} s"


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if abs(seconds) < 5:
        return "just now"
    return f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"
