"""What must be the same in every row of one patient."""

from collections.abc import Iterable

import pandas as pd

from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_client.cases.words import one_spelling
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.text import fold

_TCGA_PATIENT = r"(?i)^(?:.*[/\\])?(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4})(?:[-._][^/\\]*)?$"


def settle_patients(rows: pd.DataFrame, fields: Iterable[str]) -> pd.DataFrame:
    """Give each patient one value of each field: a blank takes that of their other rows."""
    codes, patients = pd.factorize(rows["patient"])
    settled = {}
    for field in fields:
        words = one_spelling(rows[field])
        stated = pd.DataFrame({"code": codes, "word": words.array})
        stated = stated[stated["word"] != ""].drop_duplicates()
        if len(torn := stated["code"][stated["code"].duplicated()].unique()):
            raise conflict(
                field.removeprefix(GROUP_PREFIX),
                [patients[code] for code in torn],
                stated["word"][stated["code"] == torn[0]],
            )
        by_patient = stated.set_index("code")["word"]
        settled[field] = by_patient.reindex(codes, fill_value="").array
    return rows.assign(**settled)


def conflict(field: str, patients: list[str], first_values: Iterable[str]) -> SitecalError:
    others = f" So do {listing(patients[1:])}." if patients[1:] else ""
    items = ' If each slide has its own, set label_level = "item".' * (field == "label")
    return SitecalError(
        f"Patient {patients[0]!r} has more than one {field}: {listing(first_values)}.{others} "
        f"Give each patient one {field}, and different people different ids.{items}"
    )


def join_patients(patients: pd.DataFrame, slides: pd.DataFrame) -> pd.DataFrame:
    """The slide table with the patient table's fields, blank for patients that it lacks."""
    used = patients["patient"].isin(slides["patient"])
    unknown = slides["patient"][~slides["patient"].isin(patients["patient"])].unique()
    if not used.any():
        raise SitecalError(
            "No patient of the slide table is in the patient table.\n"
            f"  The slide table has: {listing(unknown, 3)}\n"
            f"  The patient table has: {listing(patients['patient'].unique(), 3)}\n"
            "Name patient columns that hold the same ids."
        )
    spare = {loosely(patient): patient for patient in patients["patient"][~used].unique()}
    for patient in unknown:
        if lookalike := spare.get(loosely(patient)):
            raise SitecalError(
                f"The slide table has patient {patient!r}, and the patient table {lookalike!r}. "
                "If they are one person, spell the id alike in both; if not, add the first to "
                "the patient table."
            )
    both = pd.concat([slides, patients[used]], ignore_index=True).fillna("")
    return settle_patients(both, patients.columns.drop("patient")).iloc[: len(slides)]


def loosely(patient: str) -> str:
    """An id as a spreadsheet might have changed it."""
    return fold(patient).lstrip("0").removesuffix(".0")


def patients_from_slides(frame: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """A TCGA barcode names its patient, whose slides must not be split apart."""
    is_barcode = frame["slide"].str.match(_TCGA_PATIENT)
    barcodes = frame["slide"].str.replace(_TCGA_PATIENT, r"\1", regex=True).str.upper()
    return frame.assign(patient=barcodes.where(is_barcode, frame["slide"])), bool(is_barcode.all())
