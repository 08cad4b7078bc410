"""CLAM's split files: a column of ids for each split, or a row of True and False for each id."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from sitecal_client.bags.names import file_key, slide_key
from sitecal_client.cases.cells import as_text
from sitecal_client.cases.folds import UNUSED
from sitecal_client.cases.patients import loosely
from sitecal_client.cases.reading import open_table
from sitecal_client.cases.rows import Ragged
from sitecal_client.cases.split_words import SPLIT_OF
from sitecal_client.cases.words import counting_order, plain, word_key
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.limits import MAX_FOLDS
from sitecal_shared.text import fold

log = logging.getLogger("sitecal")

_YES, _NO = ["true", "1"], ["false", "0", ""]
# Not a lock file, and not "splits_0 - Copy.csv", which would count as another fold.
_SPLIT_FILE = re.compile(r"(?![.~]).*splits_\d+(_bool)?\.csv")


def file_folds(paths: Sequence[Path], frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each patient of the case table, and a column for each file, or a folder's."""
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    if len(files) > MAX_FOLDS:
        raise SitecalError(f"Give at most {MAX_FOLDS:,} split files, not {len(files):,}.")
    patient_of = _patient_lookup(frame)
    everyone = pd.Index(frame["patient"].unique())
    folds = [_by_patient(file, patient_of).reindex(everyone, fill_value=UNUSED) for file in files]
    return pd.concat(folds, axis="columns", keys=[file.name for file in files])


def _files_in(folder: Path) -> list[Path]:
    """CLAM writes each fold three times: as lists, as flags, and as counts."""
    found = {fold(p.stem): p for p in folder.glob("*") if _SPLIT_FILE.fullmatch(fold(p.name))}
    folds = {name.removesuffix("_bool") for name in found}
    if not folds:
        raise SitecalError(
            f"{folder} has no files such as splits_0.csv or lung_splits_0.csv. "
            "Name each split file."
        )
    if len(sets := sorted({name.rpartition("splits_")[0] for name in folds})) > 1:
        raise SitecalError(
            f"{folder} holds several sets of splits: {listing(f'{s}splits_*' for s in sets)}. "
            "Name each file of the set that you mean."
        )
    return [found.get(name) or found[f"{name}_bool"] for name in sorted(folds, key=counting_order)]


def _listed(file: Path) -> list[tuple[str, str]]:
    """Each id, with its split."""
    short: Ragged = []
    table = open_table(file, filter(None, SPLIT_OF), "", ragged=short)
    splits = {at: split for at, name in enumerate(table.header) if (split := _split(name))}
    if len(splits) < 2:
        raise SitecalError(
            f"{file} is no split file: it needs the columns train, val and test, and has "
            f"{listing(filter(None, table.header), 10)}. For a column of splits, use "
            "--split-column."
        )
    width = len(table.header)
    cells = pd.concat(table.chunks(range(width)))
    if long := [number for number, row in short if len(row) > width]:
        raise SitecalError(f"{file}, row {long[0]} has more cells than the header. Mend it.")
    padded = pd.DataFrame([row + [""] * (width - len(row)) for _, row in short], dtype="str")
    cells = pd.concat([cells, padded], ignore_index=True).apply(as_text)
    flags = cells[list(splits)].map(word_key)
    ids = next(
        (cells[at] for at in range(width) if at not in splits and (cells[at] != "").any()), None
    )
    if ids is not None and flags.isin(_YES + _NO).all(axis=None):
        return [(name, splits[at]) for at in splits for name in ids[flags[at].isin(_YES)]]
    return [(name, splits[at]) for at in splits for name in cells[at] if plain(name)]


def _split(header: str) -> str:
    return SPLIT_OF.get(word_key(header), "")


def _patient_lookup(frame: pd.DataFrame) -> Callable[[str], list[str]]:
    """A slide's name comes before a patient's, and either before a number that pandas changed."""
    keys: list[tuple[str, Callable[[str], str]]] = [
        ("slide", slide_key),
        ("patient", str),
        ("slide", lambda name: loosely(plain(file_key(name)) or name)),
        ("patient", lambda name: loosely(plain(name) or name)),
    ]
    indexes = []
    for field, key in keys:
        index = defaultdict(set)
        for name, patient in zip(frame[field], frame["patient"], strict=True):
            index[key(name)].add(patient)
        indexes.append((key, index))
    return lambda name: next((sorted(of[key(name)]) for key, of in indexes if key(name) in of), [])


def _by_patient(file: Path, patient_of: Callable[[str], list[str]]) -> pd.Series:
    splits: dict[str, set[str]] = defaultdict(set)
    unknown = []
    for name, split in _listed(file):
        patients = patient_of(name)
        if len(patients) > 1:
            raise SitecalError(
                f"In {file}, {name!r} could be any of the patients {listing(patients)}. "
                "Write the ids as the case table does."
            )
        if patients:
            splits[patients[0]].add(split)
        else:
            unknown.append(name)
    if not splits:
        raise SitecalError(
            f"No id in {file} is a slide or a patient of the case table. It lists "
            f"{listing(unknown, 3) or 'nobody'}. Check that they belong together."
        )
    if torn := [patient for patient, own in splits.items() if len(own) > 1]:
        raise SitecalError(
            f"{file} puts {listing(torn, 40)} in more than one split, so a model would be measured "
            "on patients that shaped it. Leave each patient's slides in one split only."
        )
    if unknown:
        log.warning(
            "%s lists %d id(s) that the case table lacks: %s.",
            *(file, len(unknown), listing(unknown, 3)),
        )
    return pd.Series({patient: own.pop() for patient, own in splits.items()}, dtype="str")
