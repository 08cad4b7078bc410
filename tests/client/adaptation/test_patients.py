import pytest

from sitecal_client.adaptation.patients import adaptation_patients
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.splits import assign_splits
from sitecal_client.cases.table import read_cases
from sitecal_shared.roles import Role
from tests.small_study import quick_study, read_table


@pytest.mark.parametrize(
    ("role", "late", "splits"),
    [
        (Role.TRAIN, False, {"train"}),
        (Role.TRAIN, True, {"predict", "tune"}),
        (Role.CALIBRATE, False, {"predict"}),
        (Role.PREDICT, False, {"predict"}),
    ],
)
def test_no_calibration_or_test_patient_is_adapted_on(cohort, role, late, splits):
    cases = read_table(cohort[0])
    cases.loc[cases["site"] == "South", "label"] = ""
    patients = build_cohort(read_cases(cases, groups=["sex"]), quick_study())
    assignment = assign_splits(patients, key=b"key", fewest_to_calibrate=9, role=role, late=late)
    rows = adaptation_patients(patients, assignment, b"key")
    assert set(assignment.splits[rows]) == splits
