"""A site's patients, in the study's terms."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_client.cases.patients import conflict
from sitecal_client.cases.words import UNKNOWN_LEVEL, level_key, one_spelling, word_key
from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, UNLABELLED
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.roles import Split
from sitecal_shared.study import Study
from sitecal_shared.text import fold

# A word's position among the study's names, the last of which stands for a blank.
Lookup = Callable[[str], int | None]
_SPLITS = (Split.TRAIN, Split.TUNE, Split.CALIBRATE, Split.TEST, None)


@dataclass(frozen=True, eq=False)
class Cohort:
    """One entry for each patient, sorted by id. If `of_items`, one for each of their slides."""

    patients: tuple[str, ...]
    slides: tuple[tuple[str, ...], ...]
    labels: Ints  # a class's index, UNLABELLED or OUT_OF_DOMAIN
    label_names: tuple[str, ...]
    levels: dict[str, Ints]  # index in `Study.levels(group)`
    named_splits: tuple[Split | None, ...]
    has_patient_ids: bool
    of_items: bool = False

    def __len__(self) -> int:
        return len(self.patients)

    @cached_property
    def owners(self) -> Ints:
        """A number for each entry's patient."""
        return np.asarray(pd.factorize(np.array(self.patients, dtype=object))[0], np.int64)

    def count(self, rows: Ints) -> int:
        """How many patients are behind these entries."""
        return len(np.unique(self.owners[rows]))

    def shares(self, rows: Ints) -> Floats:
        """Weights under which each patient's entries sum to 1."""
        return np.asarray(1 / np.bincount(self.owners[rows])[self.owners[rows]], np.float64)

    def whole_patients(self, rows: Ints) -> Flags:
        """Every entry of a patient who has one of these."""
        return np.isin(self.owners, self.owners[rows])

    def names(self, rows: Ints) -> list[str]:
        """What tells these entries apart."""
        return [self.slides[row][0] if self.of_items else self.patients[row] for row in rows]

    def naming_items(self, table: pd.DataFrame, rows: Ints) -> pd.DataFrame:
        """A table of these entries, which begins with their slides if they are items."""
        if not self.of_items:
            return table
        return table.assign(slide=self.names(rows))[["slide", *table.columns]]

    def without_slides(self, missing: Iterable[str]) -> Self:
        """Patients left with no slide go too."""
        gone = set(missing)
        left = [tuple(slide for slide in own if slide not in gone) for own in self.slides]
        rows = [row for row, own in enumerate(left) if own]
        return type(self)(
            patients=tuple(self.patients[row] for row in rows),
            slides=tuple(left[row] for row in rows),
            labels=self.labels[rows],
            label_names=tuple(self.label_names[row] for row in rows),
            levels={group: levels[rows] for group, levels in self.levels.items()},
            named_splits=tuple(self.named_splits[row] for row in rows),
            has_patient_ids=self.has_patient_ids,
            of_items=self.of_items,
        )


def build_cohort(
    frame: pd.DataFrame, study: Study, *, words: Mapping[str, str] | None = None
) -> Cohort:
    """`frame` is from `read_cases`. `words` maps a site's own words onto the study's."""
    label_names = (*study.classes, *study.out_of_domain, "")
    label_of = _named(label_names, word_key)
    level_of = {group: _level_lookup(study, group) for group in study.groups}
    own = None if words is None else _own_words(words, [label_of, *level_of.values()])

    rows = frame.sort_values(["patient", "slide"])
    starts = np.flatnonzero(rows["patient"] != rows["patient"].shift())
    entries = np.arange(len(rows)) if study.of_items else starts
    patients = tuple(rows["patient"].iloc[entries].tolist())
    slides = rows["slide"].tolist()

    def by_patient(field: str, names: tuple[str, ...], lookup: Lookup) -> Ints:
        blank = len(names) - 1
        if field not in rows or not patients:
            return np.full(len(patients), blank)
        what = field.removeprefix(GROUP_PREFIX)
        found = _positions(rows[field], what, names, lookup, None if field == "split" else own)
        if study.of_items and field == "label":
            return found
        lowest = np.minimum.reduceat(found, starts)
        highest = np.maximum.reduceat(np.where(found == blank, -1, found), starts)
        if len(torn := np.flatnonzero(highest > lowest)):
            values = [names[lowest[torn[0]]], names[highest[torn[0]]]]
            raise conflict(what, rows["patient"].iloc[starts[torn]].tolist(), values)
        return lowest[starts.searchsorted(entries, side="right") - 1]

    labels = by_patient("label", label_names, label_of)
    split_names = tuple(split or "" for split in _SPLITS)
    splits = by_patient("split", split_names, _named(split_names, word_key))
    codes = [*range(len(study.classes)), *[OUT_OF_DOMAIN] * len(study.out_of_domain), UNLABELLED]
    return Cohort(
        patients=patients,
        slides=tuple(tuple(slides[a:b]) for a, b in pairwise([*entries.tolist(), len(slides)])),
        labels=np.array(codes, np.int64)[labels],
        label_names=tuple(label_names[label] for label in labels.tolist()),
        levels={
            group: by_patient(GROUP_PREFIX + group, study.levels(group), lookup)
            for group, lookup in level_of.items()
        },
        named_splits=tuple(_SPLITS[split] for split in splits.tolist()),
        has_patient_ids=bool(frame.attrs.get("patient_ids", True)),
        of_items=study.of_items,
    )


def with_other_labels(study: Study, labels: pd.Series, words: Iterable[str] = ()) -> Study:
    """No prediction depends on a label, so one that the study does not know is only passed on."""
    known = {word_key(word) for word in ("", *study.classes, *study.out_of_domain, *words)}
    others = [
        word for word in one_spelling(labels, word_key).unique() if word_key(word) not in known
    ]
    return study.model_copy(update={"out_of_domain": (*study.out_of_domain, *others)})


def _positions(
    column: pd.Series,
    what: str,
    names: tuple[str, ...],
    lookup: Lookup,
    own: Mapping[str, str] | None,
) -> Ints:
    def position(word: str) -> int | None:
        # One mapping serves every column, so `1` may mean male here and itself there.
        meant = lookup(own[word_key(word)]) if own and word_key(word) in own else None
        return lookup(word) if meant is None else meant

    codes, distinct = pd.factorize(column)
    found = [position(word) for word in distinct]
    if unknown := sorted(word for word, at in zip(distinct, found, strict=True) if at is None):
        mapping = example = ""
        if own is None:
            example = f", as in --set 'out_of_domain={_quoted(unknown[:10])}'"
        else:
            line = f'{_quoted(unknown[0])} = "WHAT IT MEANS"'
            mapping = f" map them under [words] in site.toml (in the form {line}),"
        strangers = (
            " A diagnosis that the model is not meant to give goes under the study's "
            f"out_of_domain{example}."
        )
        raise SitecalError(
            f"The case table has the {what} {listing(unknown, 10)}, which the study does not "
            f"know. The study has {listing(names[:-1], 30)}. Correct or blank those cells,"
            f"{mapping} or add them to the study.{strangers * (what == 'label')}"
        )
    return np.array(found, np.int64)[codes]


def _quoted(words: str | list[str]) -> str:
    return json.dumps(words, ensure_ascii=False)


def _named(names: tuple[str, ...], key: Callable[[str], str]) -> Lookup:
    positions = {key(name): position for position, name in enumerate(names)}
    if lost := [name for position, name in enumerate(names) if positions[key(name)] != position]:
        raise SitecalError(
            f"In a table, {listing(lost)} cannot be told from a missing value or from another "
            "of the study's words. Use another word, in the study and in the table."
        )
    return lambda word: positions.get(key(word))


def _level_lookup(study: Study, group: str) -> Lookup:
    levels, edges = study.levels(group), study.bin_edges(group)
    named = _named(levels, partial(level_key, group))

    def lookup(word: str) -> int | None:
        if (position := named(word)) is not None:
            return position
        if fold(word) == UNKNOWN_LEVEL:
            return len(levels) - 1
        if edges and (number := _number(word)) is not None:
            return int(np.searchsorted(edges, number, side="right"))
        return None

    return lookup


def _number(word: str) -> float | None:
    """Reads a decimal comma, except in `1,234`, which could mean either."""
    with suppress(ValueError):
        if math.isfinite(number := float(re.sub(r",(?!\d{3}$)", ".", fold(word)))):
            return number
    return None


def _own_words(words: Mapping[str, str], lookups: list[Lookup]) -> dict[str, str]:
    own: dict[str, str] = {}
    for word, meant in words.items():
        if all(lookup(meant) is None for lookup in lookups):
            raise SitecalError(
                f"{word!r} is mapped to {meant!r}, which is no label or level of the study. "
                "Correct the mapping."
            )
        if not word_key(word):
            if word_key(meant):
                raise SitecalError(
                    f"{word!r} is read as a missing value, so it cannot be mapped. "
                    f"Write {meant!r} in the table."
                )
        elif word_key(own.setdefault(word_key(word), meant)) != word_key(meant):
            raise SitecalError(f"{word!r} is mapped twice, to different words. Keep one.")
    return own
