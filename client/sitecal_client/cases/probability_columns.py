"""Which columns of another tool's predictions hold each class's probability."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import pandas as pd

from sitecal_client.cases.cells import as_numbers
from sitecal_client.cases.columns import find_column
from sitecal_client.cases.fields import no_column
from sitecal_client.cases.reading import Table
from sitecal_client.cases.words import plain, word_key
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.limits import MAX_CLASSES

_FIRST_ROWS = 200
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
    return _each_once(table, found)


def named_as_labels(table: Table, labels: Iterable[str], used: Collection[int]) -> dict[str, int]:
    """Columns called as the labels are, and those of classes that no row happens to have."""
    wanted = set(map(word_key, labels)) - {""}
    spare = [at for at, name in enumerate(table.header) if plain(name) and at not in used]
    if not (matched := [at for at in spare if word_key(table.header[at]) in wanted]):
        return {}
    first = next(table.chunks(spare)).head(_FIRST_ROWS)
    numbers = pd.DataFrame({at: as_numbers(first[place]) for place, at in enumerate(spare)})
    numbers = numbers.dropna(how="all")
    if numbers[matched].isin([0, 1]).all(axis=None):  # the labels again, with a column for each
        return {}
    shares = [at for at in spare if at in matched or numbers[at].between(0, 1).all()]
    choices = [matched, shares] if len(matched) > 1 else [matched]
    best = min(choices, key=lambda ats: (numbers[ats].sum(axis="columns") - 1).abs().mean())
    return _each_once(table, [(plain(table.header[at]), at) for at in best])


def _each_once(table: Table, found: list[tuple[str, int]]) -> dict[str, int]:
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
            raise no_column([table], f"column {column!r}", "Correct --probability-column.")
        positions[plain(name)] = position
    return positions


def _by_prefix(header: Sequence[str]) -> list[tuple[str, int]]:
    target = stamp_target(header)
    pattern = re.compile(f"{re.escape(target) + '_' if target else _PREFIX}(.+)", re.IGNORECASE)
    matches = ((pattern.fullmatch(name), at) for at, name in enumerate(header))
    return [(plain(match[1]), at) for match, at in matches if match and plain(match[1])]
