"""Splits that a user supplies: fold columns, or CLAM's split files."""

from fnmatch import fnmatchcase

import pandas as pd

from sitecal_client.cases.columns import GROUP_PREFIX, Columns, header_key
from sitecal_client.cases.fields import no_column, open_for, wanted_fields
from sitecal_client.cases.patients import settle_patients
from sitecal_client.cases.reading import GivenTable
from sitecal_client.cases.split_words import is_split, split_names
from sitecal_client.cases.table import read_cases
from sitecal_client.cases.words import counting_order
from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_FOLDS
from sitecal_shared.roles import Split
from sitecal_shared.text import fold

# A fold gives each patient a split, or a blank for the hash to decide, or this.
UNUSED = "unused"


def column_folds(
    pattern: str,
    cases: GivenTable,
    *,
    slides: GivenTable | None,
    columns: Columns,
) -> pd.DataFrame:
    """A row for each patient, and a column for each fold.

    `pattern` names columns of splits, as in `fold_*`, or of the fold that each patient tests in.
    """
    wanted = wanted_fields(columns, None)
    tables = [open_for(t, wanted, "The case table") for t in (cases, slides) if t is not None]
    header = dict.fromkeys(name for table in tables for name in table.header)
    names = [name for name in header if header_key(name) == header_key(pattern)] or [
        name for name in header if fnmatchcase(fold(name), fold(pattern))
    ]
    if not names:
        raise no_column(tables, f"fold column {pattern!r}", "Correct the name.")
    if len(names) > MAX_FOLDS:
        raise SitecalError(f"Name at most {MAX_FOLDS:,} fold columns, not {len(names):,}.")
    as_groups = columns.model_copy(update={"groups": {name: name for name in names}, "split": ""})
    frame = read_cases(cases, slides=slides, columns=as_groups, groups=names)
    frame = frame.rename(columns={GROUP_PREFIX + name: f"value of {name}" for name in names})
    folds = {}
    for name in names:
        field = f"value of {name}"
        words = settle_patients(frame, [field]).groupby("patient")[field].first()
        if any(word and is_split(word) for word in words.unique()):
            folds[name] = split_names(words, f"The column {name!r}").mask(words == "", UNUSED)
        else:
            folds |= _cross_validation(words, name)
    return pd.DataFrame(folds)


def _cross_validation(words: pd.Series, column: str) -> dict[str, pd.Series]:
    values = sorted(set(words) - {""}, key=counting_order)
    if not 2 <= len(values) <= MAX_FOLDS:
        raise SitecalError(
            f"The column {column!r} has {len(values):,} different value(s). Name a column of 2 to "
            f"{MAX_FOLDS:,} folds, or columns that say train, val or test."
        )
    rest = pd.Series(Split.TRAIN.value, index=words.index).mask(words == "", UNUSED)
    return {f"{column} {value}": rest.mask(words == value, Split.TEST.value) for value in values}


def with_fold(frame: pd.DataFrame, splits: pd.Series) -> pd.DataFrame:
    """The case table under one fold. A patient whom it does not use loses their label.

    Other tools' folds leave nobody to calibrate. Their test patients then do, and are measured
    only under thresholds that were set without them.
    """
    named = frame["patient"].map(splits).fillna(UNUSED)
    labels = frame["label"].mask(named == UNUSED, "")
    if not named[labels != ""].isin(["", Split.CALIBRATE]).any():
        named = named.replace(Split.TEST.value, Split.CALIBRATE.value)
    return frame.assign(label=labels, split=named.replace(UNUSED, ""))
