import numpy as np
import pandas as pd
import pytest

from sitecal_client.cases.columns import Columns
from sitecal_client.cases.probabilities import read_probabilities
from sitecal_client.cases.table import read_cases
from sitecal_shared.errors import SitecalError

RNG = np.random.default_rng(0)
OWNER = np.sort(np.concatenate([np.arange(100), RNG.integers(100, size=200)]))
SLIDES = pd.DataFrame(
    {"slide": [f"E{row}" for row in range(300)], "label": RNG.choice(["A", "B"], 100)[OWNER]}
)


def of_each(values):
    return np.asarray(values)[OWNER]


IDS = {
    "padded": [f"{owner:05}" for owner in OWNER],
    "counted": OWNER + 1,
    "record numbers": OWNER * 7919 + 1_000_000,
    "codes": [f"H{owner}/26" for owner in OWNER],
    "names": [f"{chr(65 + owner // 10)}. {chr(65 + owner % 10)}." for owner in OWNER],
}
OTHERS = {
    "age": of_each(RNG.integers(30, 90, 100)),
    "patient age": RNG.integers(0, 90, 300),
    "size": of_each(RNG.integers(10, 99, 100) / 10 + 0.05),
    "score": RNG.integers(0, 101, 300),
    "tiles": RNG.integers(200, 3000, 300),
    "year": RNG.integers(1995, 2026, 300),
    "scanned": [f"2026-03-{day:02}" for day in RNG.integers(1, 29, 300)],
    "class number": (SLIDES["label"] == "A").astype(int),
    "institution": [f"Clinic {name}" for name in IDS["names"]],
    "scanner": of_each([f"Model {chr(65 + n)}" for n in RNG.integers(20, size=100)]),
    "accession": [f"N{row}" for row in range(300)],
}


@pytest.mark.parametrize("kind", IDS)
def test_ids_under_any_name_are_never_passed_over(kind, tmp_path):
    table = SLIDES.assign(**OTHERS, Kennung=IDS[kind]).sample(frac=1, random_state=0)
    table.to_csv(path := tmp_path / "cases.csv", index=False, sep=";", decimal=",")
    for source in (table, path):
        with pytest.raises(SitecalError, match=r"and 'Kennung' may.*--patient-column 'Kennung'"):
            read_cases(source)
    assert read_cases(path, columns=Columns(patient="Kennung"))["patient"].nunique() == 100
    assert read_cases(path, columns=Columns(patient=""))["patient"].nunique() == 300


def test_ages_scores_dates_and_repeated_rows_are_no_ids():
    table = SLIDES.assign(**OTHERS)
    cases = read_cases(pd.concat([table, table[:50]]))
    assert len(cases) == 300 and cases.attrs["patient_ids"] is False


def test_a_telling_name_needs_few_rows_and_no_labels():
    table = pd.DataFrame({"slide": ["a", "b", "c"], "Patienten-Nr": [7, 7, 8]})
    with pytest.raises(SitecalError, match="'Patienten-Nr' may hold"):
        read_cases(table, need_labels=False)


def test_a_table_of_probabilities_and_its_case_table_are_checked_alike():
    table, ids = SLIDES.assign(p_A=0.25, p_B=0.75), SLIDES.assign(Kennung=IDS["codes"])
    for source, details in ((table.assign(Kennung=IDS["codes"]), None), (table, ids)):
        with pytest.raises(SitecalError, match="'Kennung' may hold"):
            read_probabilities(source, details=details)
