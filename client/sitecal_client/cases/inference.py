"""The classes and groups of a simulation that has no study file."""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial

import pandas as pd

from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_client.cases.words import (
    UNKNOWN_LEVEL,
    counting_order,
    level_key,
    one_spelling,
    respell,
    word_key,
)
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.limits import MAX_CLASSES, MAX_GROUP_LEVELS
from sitecal_shared.report.wording import counted

_MOST_NUMBERED_LEVELS = 12
# A slip of the keys is rare, and resembles a far commoner label.
_MOST_SLIPS, _COMMONER_BY, _RESEMBLANCE = 2, 10, 0.75
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


def infer_classes(frame: pd.DataFrame) -> tuple[str, ...]:
    classes = _distinct(frame["label"], word_key)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise SitecalError(
            f"A study needs 2 to {MAX_CLASSES} classes, and the label column holds "
            f"{listing(classes) or 'none'}. Check that it is the right column."
        )
    return classes


def refuse_slips(frame: pd.DataFrame, classes: Sequence[str]) -> None:
    """A mistyped label would become a class. Labels with other digits, such as grades, differ."""
    by_key = frame["patient"].groupby(respell(frame["label"], word_key)).nunique()
    patients = {name: int(by_key[word_key(name)]) for name in classes}
    for rare in (name for name in classes if patients[name] <= _MOST_SLIPS):
        common = {
            word_key(name): name
            for name in classes
            if patients[name] >= _COMMONER_BY * patients[rare]
            and re.findall(r"\d+", name) == re.findall(r"\d+", rare)
        }
        if alike := get_close_matches(word_key(rare), common, 1, _RESEMBLANCE):
            meant = common[alike[0]]
            raise SitecalError(
                f"The label {rare!r} has {counted(patients[rare], 'patient')}, and may be a slip "
                f"for {meant!r}, which has {patients[meant]:,}. Correct or blank it. If it is a "
                "class of its own, list the study's classes, with --set 'classes=[...]'."
            )


def infer_groups(frame: pd.DataFrame) -> dict[str, tuple[str, ...]]:
    """Leaves out a group that nobody reported."""
    groups = {}
    for column in frame.columns:
        if not column.startswith(GROUP_PREFIX):
            continue
        group = column.removeprefix(GROUP_PREFIX)
        words = _distinct(frame[column], partial(level_key, group))
        levels = tuple(word for word in words if word_key(word) != UNKNOWN_LEVEL)
        if len(levels) > _MOST_NUMBERED_LEVELS and all(_NUMBER.fullmatch(word) for word in levels):
            raise SitecalError(
                f"The group {group!r} holds numbers. Give the edges of its bins, as in "
                f'--set "groups.{group}=[50, 70]".'
            )
        if len(levels) > MAX_GROUP_LEVELS:
            raise SitecalError(
                f"The group {group!r} has {len(levels)} levels, and the limit is "
                f"{MAX_GROUP_LEVELS}. Give its levels, or its numeric bins, in a study file."
            )
        if levels:
            groups[group] = levels
    return groups


def _distinct(words: pd.Series, key: Callable[[str], str]) -> tuple[str, ...]:
    spellings = (word for word in one_spelling(words, key).unique() if key(word))
    return tuple(sorted(spellings, key=lambda word: counting_order(key(word))))
