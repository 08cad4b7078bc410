"""The ledger, for someone who is not a programmer."""

import json
from collections.abc import Sequence
from itertools import groupby

from sitecal_client.ledger import Entry


def in_words(entries: Sequence[Entry]) -> list[dict[str, str]]:
    """Entries in a row that disclosed the same kind of thing, as rounds do, make one passage."""

    def kind(numbered: tuple[int, Entry]) -> object:
        return numbered[1].disclosure.model_dump(exclude={"sha256", "size_bytes"})

    return [_passage(*zip(*run, strict=True)) for _, run in groupby(enumerate(entries, 1), kind)]


def _passage(numbers: Sequence[int], run: Sequence[Entry]) -> dict[str, str]:
    sent, size = run[0].disclosure, sum(entry.disclosure.size_bytes for entry in run)
    return {
        "Entry": _span(str(numbers[0]), str(numbers[-1])),
        "When": _span(*(f"{run[end].time:%Y-%m-%d %H:%M:%S}" for end in (0, -1))) + " UTC",
        "Study": f"{sent.study} ({sent.study_id})" if sent.study else "",
        "Step": sent.step or "",
        "What": sent.what,
        "Decided": f"by {sent.decided_by}" if sent.decided_by else "",
        "How": f"{size:,} bytes, {sent.form}",
        "Cohort": ", ".join(sent.cohort),
        "Content": json.dumps(sent.content, ensure_ascii=False) if sent.content else "",
    }


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"
