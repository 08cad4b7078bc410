"""The words by which tables name a split."""

import pandas as pd

from sitecal_client.cases.words import respell, word_key
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.roles import Split

_SPLIT_WORDS = {
    Split.TRAIN.value: ("training",),
    Split.TUNE.value: ("tuning", "val", "valid", "validate", "validation", "dev"),
    Split.CALIBRATE.value: ("calibration", "calib", "cal"),
    Split.TEST.value: ("testing", "holdout", "hold-out", "held-out"),
    "": ("any",),
}
SPLIT_OF = {word: split for split, words in _SPLIT_WORDS.items() for word in (split, *words)}


def is_split(word: str) -> bool:
    return word_key(word) in SPLIT_OF


def split_names(words: pd.Series, name: str) -> pd.Series:
    if unknown := sorted(word for word in words.unique() if not is_split(word)):
        raise SitecalError(
            f"{name} has the split {listing(unknown)}. Write train, tune, calibrate or test, "
            "leave the cell blank, or rename the column if it means something else."
        )
    return respell(words, lambda word: SPLIT_OF[word_key(word)])
