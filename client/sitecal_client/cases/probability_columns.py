"""Which columns of another tool's predictions hold each class's probability."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from sitecal_client.cases.columns import find_column
from sitecal_client.cases.fields import no_column
from sitecal_client.cases.reading import Table
from sitecal_client.cases.words import plain, word_key
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.limits import MAX_CLASSES

_PREFIX = r"(?:p|prob|proba|probability)[_ .:]"
CURE = (
    "Call them p_ and the class, as in p_LUAD, or name each with --probability-column CLASS=COLUMN."
)


def stamp_target(header: Sequence[str]) -> str | None:
    """STAMP writes the label under its own name, and the probabilities as `<name>_<class>`."""
    if "pred" not in header:
        return None
    targets = [
        name
        for name in header[: header.index("pred")]
        if name and sum(other.startswith(f"{name}_") for other in header) >= 2
    ]
    return targets[0] if len(targets) == 1 else None


def probability_columns(
    table: Table, named: Mapping[str, str], classes: Sequence[str] | None
) -> dict[str, int]:
    """Each class's position in the header. One class alone stands for a choice between two."""
    found = list(_named(table, named).items()) if named else _by_prefix(table.header)
    if not found and classes:
        wanted = set(map(word_key, classes))
        found = [(name, at) for at, name in enumerate(table.header) if word_key(name) in wanted]
    if not found:
        raise no_column([table], "probabilities", CURE)
    if len(found) > MAX_CLASSES:
        raise SitecalError(
            f"{table.name} has probabilities for {len(found):,} classes, and the limit is "
            f"{MAX_CLASSES}. Merge the rare ones."
        )
    counts = Counter(word_key(name) for name, _ in found)
    if twice := [table.header[at] for name, at in found if counts[word_key(name)] > 1]:
        raise SitecalError(f"{table.name} has {listing(twice)} for one class. Keep one.")
    return dict(found)


def numbered_classes(header: Sequence[str], by_class: Mapping[str, int]) -> dict[str, str]:
    """CLAM writes the label 2 beside the column p_2. Naming that column names the label too."""
    numbers = {name: re.fullmatch(r"p_([0-9]+)", header[at]) for name, at in by_class.items()}
    if any(name.isdecimal() for name in by_class):
        return {}
    return {number[1]: name for name, number in numbers.items() if number}


def _named(table: Table, named: Mapping[str, str]) -> dict[str, int]:
    positions = {}
    for name, column in named.items():
        position = find_column(table.header, [column], table.name)
        if position is None:
            raise no_column([table], f"column {column!r}", "Correct the name.")
        positions[plain(name)] = position
    return positions


def _by_prefix(header: Sequence[str]) -> list[tuple[str, int]]:
    target = stamp_target(header)
    pattern = re.compile(f"{re.escape(target) + '_' if target else _PREFIX}(.+)", re.IGNORECASE)
    matches = ((pattern.fullmatch(name), at) for at, name in enumerate(header))
    return [(plain(match[1]), at) for match, at in matches if match and plain(match[1])]
