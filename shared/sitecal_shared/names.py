"""Users' names of classes and sites, where they are many or long."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

FEW = 6  # up to so many are shown as the study lists them; beyond it, the worst come first
_SENTENCE = 180  # characters


def in_words(items: Sequence[str], most: int | None = 8) -> str:
    """As in "a, b and 3 more". Fewer are named if they are long, and all if `most` is None."""
    shown = len(items)
    if most and (shown > most or (shown > 3 and sum(map(len, items)) > _SENTENCE)):
        shown = min(most, shown) - 1
        while shown > 1 and sum(map(len, items[:shown])) > _SENTENCE * 2 / 3:
            shown -= 1
        items = [*items[:shown], f"{len(items) - shown} more"]
    if len(items) > 1 and any(", " in item for item in items):
        return f"{'; '.join(items[:-1])}; and {items[-1]}"
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def short_names(names: Sequence[str], most: int) -> list[str]:
    """Printable lines of up to `most` characters. Names that differ still differ."""
    lines = {name: "".join(c if c.isprintable() else " " for c in name) for name in names}
    alike: Counter[str] = Counter()  # how much of its start each shares with another
    for one, other in pairwise(sorted(lines.values())):
        same = next((at for at, c in enumerate(one) if c != other[at]), len(one))
        alike |= Counter({one: same, other: same})
    short = {name: _cut(line, alike[line], most) for name, line in lines.items()}
    uses = Counter(short.values())
    for number, (name, line) in enumerate(short.items(), 1):
        if uses[line] > 1:
            short[name] = f"{line[: most - len(str(number)) - 3]}… #{number}"
    return [short[name] for name in names]


def _cut(line: str, alike: int, most: int) -> str:
    """Keeps the word at which it first differs from the others."""
    if len(line) > most and alike > most - 6:
        head = line[: most // 3].rstrip()
        room = most - len(head) - 1
        start = max(line.rfind(" ", 0, alike), alike - room + 4)
        line = f"{head}…{line[start:]}"
    return line if len(line) <= most else f"{line[: most - 1].rstrip(' ,/')}…"
