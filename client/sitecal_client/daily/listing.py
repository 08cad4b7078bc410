"""The watched case list. Unlike a study's table, a fault in it stops only the patient concerned."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from sitecal_client.bags.names import slide_key
from sitecal_client.cases.cells import DAMAGED_ID, damage
from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_client.cases.fields import Wanted, locate_fields, names_held, open_for, require_columns
from sitecal_client.cases.patients import patients_from_slides
from sitecal_client.cases.rows import Ragged
from sitecal_client.cases.words import level_key
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import SiteFolder, SiteSettings, WatchSettings
from sitecal_shared.errors import SitecalError
from sitecal_shared.text import fold

_DAMAGED = re.compile(DAMAGED_ID)


@dataclass(slots=True)
class Entry:
    """What the list says of one patient."""

    slides: list[str] = field(default_factory=list)
    site: str = ""
    level: str = ""  # in the group that thresholds depend on, if any
    fault: str = ""


@dataclass(frozen=True)
class Listing:
    entries: dict[str, Entry]  # in the list's order
    strays: list[tuple[str, str]]  # the slide and the fault of each row that names no patient


def read_listing(
    folder: SiteFolder,
    settings: SiteSettings,
    watch: WatchSettings,
    *,
    group: str | None = None,
    needs_ids: bool = False,
) -> Listing:
    """Labels are never read: nothing says why a patient has one."""
    forgotten = Forgotten(folder)
    listing = Listing(defaultdict(Entry), [])
    columns = settings.columns
    facts = {"patient": columns.patient, "site": columns.site}
    if group:
        named = {fold(name): column for name, column in columns.groups.items()}
        facts[GROUP_PREFIX + group] = named.get(fold(group))
    if watch.slides:
        of_slides = {"patient": columns.patient, "slide": columns.slide}
        slides, ragged = _read(folder.root / watch.slides, of_slides, "patient", "slide")
        patients, more = _read(folder.root / watch.cases, facts, "patient")
        ragged += more
    else:
        slides, ragged = _read(folder.root / watch.cases, facts | {"slide": columns.slide}, "slide")
        if "patient" not in slides:
            slides, has_ids = patients_from_slides(slides)
            if needs_ids and not has_ids:
                raise SitecalError(
                    f"{folder.root / watch.cases} has no patient column, and the release was "
                    "calibrated on patients, not slides. Add one called 'patient'."
                )
        patients = slides
    _add_slides(listing, slides, forgotten)
    for patient in patients["patient"].tolist() if watch.slides else ():
        if patient and not forgotten.has_patient(patient):
            listing.entries.setdefault(patient, Entry())
    _add_facts(listing, patients, group)
    for number, cells in ragged:
        _add_ragged(listing, number, [cell.strip() for cell in cells], forgotten)
    return Listing(dict(listing.entries), listing.strays)


def _read(path: Path, wanted: Wanted, *needed: str) -> tuple[pd.DataFrame, Ragged]:
    ragged: Ragged = []
    table = open_for(path, wanted, "The case list", ragged=ragged)
    wanted = names_held([table], wanted)
    (positions,) = locate_fields([table], wanted)
    require_columns(
        [table], wanted, [positions], [name for name in needed if name not in positions]
    )
    return table.text(positions), ragged


def _add_slides(listing: Listing, rows: pd.DataFrame, forgotten: Forgotten) -> None:
    owners: dict[str, tuple[str, int]] = {}
    erased = []
    for number, patient, slide in zip(
        rows.index.tolist(), rows["patient"].tolist(), rows["slide"].tolist(), strict=True
    ):
        if forgotten.has_patient(patient):
            erased.append(slide)
        elif fault := _id_fault(patient, "patient", number):
            if not forgotten.has_slide(slide):
                listing.strays.append((slide, fault))
        elif fault := _id_fault(slide, "slide", number):
            listing.entries[patient].fault = fault
        else:
            entry = listing.entries[patient]
            owner, first = owners.setdefault(slide_key(slide), (patient, number))
            if owner != patient:
                entry.fault = listing.entries[owner].fault = (
                    f"Rows {first} and {number} give one slide to two patients. Keep the right row."
                )
            if first == number or owner != patient:
                entry.slides.append(slide)
    for entry in listing.entries.values():
        entry.slides.sort()
    # Their files must not come back as unlisted ones when these rows go.
    forgotten.add(slides=filter(None, erased))


def _id_fault(cell: str, what: str, number: int) -> str:
    if not cell:
        return f"Row {number} has no {what}. Fill it in, or remove the row."
    if _DAMAGED.fullmatch(cell):
        return f"A spreadsheet has {damage(cell)} the {what} id in row {number}. Save it as text."
    return ""


def _add_facts(listing: Listing, rows: pd.DataFrame, group: str | None) -> None:
    for column, fact in (("site", "site"), (f"{GROUP_PREFIX}{group}", "level")):
        if column not in rows:
            continue
        what = column.removeprefix(GROUP_PREFIX)
        keys = {word: level_key(what, word) for word in rows[column].unique()}
        for patient, word in zip(rows["patient"].tolist(), rows[column].tolist(), strict=True):
            if keys[word] and (entry := listing.entries.get(patient)):
                if getattr(entry, fact) not in ("", keys[word]):
                    entry.fault = f"This patient's rows give more than one {what}. Keep one."
                setattr(entry, fact, keys[word])


def _add_ragged(listing: Listing, number: int, cells: list[str], forgotten: Forgotten) -> None:
    """Any cell may be the patient, who would otherwise be predicted without this slide."""
    fault = (
        f"Row {number} has another number of cells than the header. Complete or remove it, and "
        "put quotation marks around any value that contains the separator."
    )
    named = [listing.entries[cell] for cell in cells if cell in listing.entries]
    for entry in named:
        entry.fault = fault
    if not named and not any(map(forgotten.has_patient, cells)):
        listing.strays.append(("", fault))
