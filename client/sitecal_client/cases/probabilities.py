"""Reading a table of another model's probabilities, one row for each slide or patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import pandas as pd

from sitecal_client.cases.cells import as_numbers, as_text
from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.columns import SITE_LIKE, USUAL_NAMES, Columns, find_column
from sitecal_client.cases.details import with_details
from sitecal_client.cases.fields import (
    locate_fields,
    open_for,
    read_fields,
    require_columns,
    tidy_fields,
    wanted_fields,
)
from sitecal_client.cases.patients import patients_from_slides, settle_patients
from sitecal_client.cases.probability_columns import (
    CURE,
    named_as_labels,
    numbered_classes,
    probability_columns,
    stamp_target,
)
from sitecal_client.cases.reading import GivenTable, Table
from sitecal_client.cases.unread_patients import refuse_unread_patients
from sitecal_client.cases.words import word_key
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.errors import SitecalError, listing

OOD_SCORE = "ood_score"
_OTHER_LABEL_NAMES = ("y_true", "true_label", "ground_truth", "Y")
# A row's sum may be this far from 1, as when its cells were rounded to two places.
_ROUNDING_PER_CLASS, _MOST_ROUNDING = 0.00501, 0.05


@dataclass(frozen=True)
class Predicted:
    cases: pd.DataFrame  # as from `read_cases`; a row without a slide is named by its number
    classes: tuple[str, ...]
    probabilities: Floats  # rows × classes
    ood: Floats | None  # the table's own out-of-domain score, higher for stranger cases
    unread_site: str | None = None  # a column that seems to name hospitals, where none was read

    def take(self, rows: Ints) -> "Predicted":
        ood = None if self.ood is None else self.ood[rows]
        return Predicted(self.cases.iloc[rows], self.classes, self.probabilities[rows], ood)

    def by_patient(self, cohort: Cohort) -> tuple[Floats, Floats]:
        """Probabilities and out-of-domain scores (0 without any), averaged over each one's rows."""
        patient = pd.Index(cohort.patients).get_indexer(pd.Index(self.cases["patient"]))
        ood = np.zeros(len(patient)) if self.ood is None else self.ood
        rows = pd.DataFrame(np.column_stack([self.probabilities, ood]))
        means = rows.groupby(patient).mean().reindex(range(len(cohort))).to_numpy()
        return means[:, :-1], means[:, -1]


def read_probabilities(
    source: GivenTable,
    *,
    classes: Sequence[str] | None = None,
    columns: Columns = Columns(),  # noqa: B008 (immutable)
    named: Mapping[str, str] = MappingProxyType({}),
    groups: Sequence[str] | None = None,
    need_labels: bool = True,
    out_of_domain: Sequence[str] = (),
    details: GivenTable | None = None,
) -> Predicted:
    """`named` maps a class to its column. Without `classes`, they come from the columns.

    `details` is a table of slides or patients with the fields that `source` lacks.
    """
    wanted = wanted_fields(columns, groups)
    also = [*_OTHER_LABEL_NAMES, *named.values(), *(f"p_{name}" for name in classes or ())]
    table = open_for(source, wanted, "The table of probabilities", *also)
    others = [] if details is None else [open_for(details, wanted, "The case table")]
    fields, *lent = locate_fields([table, *others], wanted)
    if "label" not in fields and columns.label is None:
        names = [name for name in (stamp_target(table.header), *_OTHER_LABEL_NAMES) if name]
        if (position := find_column(table.header, names, table.name)) is not None:
            fields["label"] = position
    found = {field for located in (fields, *lent) for field in located}
    ood = find_column(table.header, [OOD_SCORE], table.name)
    ood_column = [] if ood is None else [ood]
    by_class = probability_columns(table, named, classes)
    for own, located in zip([table, *others], [fields, *lent], strict=True):
        if not by_class and not classes and "label" in located:
            labels = own.text({"label": located["label"]})["label"]
            by_class = named_as_labels(table, labels.unique(), [*fields.values(), *ood_column])
    lacking = ["label"] * (need_labels and "label" not in found)
    hint = [] if by_class else [f"Cannot find the probabilities. {CURE}"]
    require_columns([table, *others], wanted, [fields, *lent], lacking, *hint)

    numeric = [*by_class.values(), *ood_column]
    text, numbers = _read(table, fields, numeric)
    absent = [field for field in wanted if field in USUAL_NAMES or groups is not None]
    text = tidy_fields(text, table.name)
    for other, located in zip(others, lent, strict=True):
        text = with_details(text, read_fields(other, located), other.name)
    cases = _cases(text, absent)
    if not cases.attrs["patient_ids"] and columns.patient is None:
        refuse_unread_patients(table, fields, numeric)
        for other, located in zip(others, lent, strict=True):
            refuse_unread_patients(other, located)
    cases["label"] = cases["label"].replace(numbered_classes(table.header, by_class))
    shares = numbers[:, : len(by_class)]
    _require_probabilities(shares, table, list(by_class.values()), text.index)
    given = list(by_class)
    if len(given) == 1:
        words = classes or [word for word in cases["label"].unique() if word]
        given.insert(0, _other_class(given[0], words, out_of_domain, table.name))
        shares = np.column_stack([1 - shares, shares])
    order = _in_order(given, classes or given, table.name)
    kept = _each_slide_once(cases, numbers)
    return Predicted(
        cases=cases[kept].reset_index(drop=True),
        classes=tuple(classes or given),
        probabilities=_summing_to_one(shares[kept][:, order]),
        ood=None if ood is None else numbers[kept, -1],
        unread_site=None if "site" in found else _site_like([table, *others]),
    )


def _site_like(tables: Sequence[Table]) -> str | None:
    names = (name for table in tables for name in table.header)
    return next((name for name in names if SITE_LIKE.search(name)), None)


def _read(
    table: Table, fields: Mapping[str, int], positions: Sequence[int]
) -> tuple[pd.DataFrame, Floats]:
    texts, numbers = [], []
    for chunk in table.chunks([*fields.values(), *positions]):
        text = pd.DataFrame(
            {field: as_text(chunk[place]) for place, field in enumerate(fields)}, index=chunk.index
        )
        cells = chunk.iloc[:, len(fields) :]
        values = np.column_stack([as_numbers(cells[place]) for place in cells])
        used = (text != "").any(axis="columns").to_numpy() | np.isfinite(values).any(axis=1)
        if len(bad := np.argwhere(~np.isfinite(values) & used[:, None])):
            row, column = bad[0]
            raise SitecalError(
                f"{table.name}, row {chunk.index[row]}: {table.header[positions[column]]!r} holds "
                f"{as_text(cells.iloc[:, column]).iloc[row]!r}, which is not a number. "
                "Fill it in, or remove the row."
            )
        texts.append(text[used])
        numbers.append(values[used])
    return pd.concat(texts), np.concatenate(numbers)


def _cases(rows: pd.DataFrame, fields: Sequence[str]) -> pd.DataFrame:
    has_ids = "patient" in rows
    if "slide" not in rows:
        rows = rows.assign(slide="row " + rows.index.astype("str"))
    if not has_ids:
        rows, has_ids = patients_from_slides(rows)
    rows = rows.assign(**{field: "" for field in fields if field not in rows})
    rows = settle_patients(rows, ("label", "split", "site"))
    rows.attrs = {"patient_ids": has_ids}
    return rows


def _require_probabilities(
    shares: Floats, table: Table, positions: Sequence[int], rows: pd.Index
) -> None:
    names = listing(table.header[position] for position in positions)
    if len(outside := np.flatnonzero(((shares < 0) | (shares > 1)).any(axis=1))):
        raise SitecalError(
            f"{table.name}, row {rows[outside[0]]}: {names} must lie between 0 and 1. Apply a "
            "softmax to logits, and divide percentages by 100."
        )
    slack = min(_ROUNDING_PER_CLASS * len(positions), _MOST_ROUNDING)
    sums = shares.sum(axis=1)
    if len(positions) > 1 and len(off := np.flatnonzero(np.abs(sums - 1) > slack)):
        raise SitecalError(
            f"{table.name}, row {rows[off[0]]}: {names} sum to {sums[off[0]]:.3g}, not 1. There "
            f"must be one column for each class, and no other. {CURE}"
        )


def _summing_to_one(shares: Floats) -> Floats:
    sums = shares.sum(axis=1, keepdims=True)
    return np.where(np.abs(sums - 1) > 1e-9, shares / sums, shares)


def _other_class(one: str, labels: Sequence[str], out_of_domain: Sequence[str], name: str) -> str:
    taken = set(map(word_key, (one, *out_of_domain)))
    others = [label for label in labels if word_key(label) not in taken]
    if len(others) != 1:
        raise SitecalError(
            f"{name} has a probability for {one!r} alone, which serves for two classes, but the "
            f"other labels are {listing(others) or 'none'}. Give a column for each class. {CURE}"
        )
    return others[0]


def _in_order(given: Sequence[str], classes: Sequence[str], name: str) -> list[int]:
    position = {word_key(label): at for at, label in enumerate(given)}
    if set(position) != set(map(word_key, classes)):
        raise SitecalError(
            f"{name} has probabilities for {listing(given, 10)}, but the classes are "
            f"{listing(classes, 10)}. {CURE}"
        )
    return [position[word_key(label)] for label in classes]


def _each_slide_once(cases: pd.DataFrame, numbers: Floats) -> np.ndarray:
    """Which rows to keep. A row that is repeated whole counts once."""
    if cases["slide"].is_unique:
        return np.ones(len(cases), dtype=np.bool_)
    kept = ~pd.concat([cases.reset_index(drop=True), pd.DataFrame(numbers)], axis=1).duplicated()
    slides = cases["slide"][kept.to_numpy()]
    if len(repeated := slides[slides.duplicated()].unique()):
        raise SitecalError(
            f"The slide {listing(repeated)} is listed twice, with other values. A guarantee is "
            "for one model: keep one row for each slide, or average several models' rows first."
        )
    return kept.to_numpy()
