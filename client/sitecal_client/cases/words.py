"""How the words in a table's cells are compared."""

import re
import unicodedata
from collections.abc import Callable

import pandas as pd

from sitecal_shared.text import fold

# What R, pandas, databases, GDC and TCGA write in an empty cell. Never applied to ids.
_NO_VALUE = frozenset(
    {"", "na", "n/a", "<na>", "nan", "null", "--", "'--", "not reported"}
    | {"[not available]", "[not applicable]", "[not evaluated]", "[unknown]"}
)
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
_SEXES = {"f": "female", "m": "male"}
# A level that means "Not reported", unless a study lists it.
UNKNOWN_LEVEL = "unknown"


def plain(word: str) -> str:
    """Empty for a mark of no value, and `1` for the `1.0` of a numeric column with gaps."""
    if fold(word) in _NO_VALUE:
        return ""
    whole = _WHOLE_NUMBER.fullmatch(word.strip())
    return whole[1] if whole else tidy(word)


def tidy(word: str) -> str:
    return " ".join(unicodedata.normalize("NFC", word).split())


def word_key(word: str) -> str:
    return fold(plain(word))


def level_key(group: str, word: str) -> str:
    key = word_key(word)
    return _SEXES.get(key, key) if fold(group) in ("sex", "gender") else key


def one_spelling(words: pd.Series, key: Callable[[str], str] = fold) -> pd.Series:
    """Each word in its commonest spelling, whatever the order of the rows."""
    counts = words.value_counts().to_dict()
    chosen: dict[str, str] = {}
    for word in sorted(map(str, counts), key=lambda word: (-counts[word], word)):
        chosen.setdefault(key(word), word)
    return respell(words, lambda word: chosen[key(word)])


def respell(words: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Calls `change` once for each distinct word."""
    codes, distinct = pd.factorize(words)
    changed = pd.array([change(word) for word in distinct], dtype="str")
    return pd.Series(changed.take(codes), index=words.index)


def counting_order(word: str) -> tuple[str, str]:
    """Grade 2 comes before grade 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), word), word
