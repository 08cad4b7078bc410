import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.probabilities import read_probabilities
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import Study

EXPECTED = [[0.75, 0.25], [0.1, 0.9]]


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "p.csv").write_text(text, encoding="utf-8")
        return read_probabilities(tmp_path / "p.csv", **options)

    return from_text


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("patient,label,p_A,p_B\nx,A,0.75,0.25\ny,B,0.1,0.9\n", {}),
        ("Model 3\n\nPATIENT;Label;Prob A;Prob B\nx;A;0,75;0,25\n;;;\ny;B;1,0E-01;0,9\n", {}),
        ("patient,label,p_A,p_B\nx,A,75%,25 %\ny,B,10%,90%\n", {}),
        ("PATIENT,type,pred,type_A,type_B,loss\nx,A,A,0.75,0.25,1\ny,B,B,0.1,0.9,1\n", {}),
        ("patient,label,p_B\nx,A,0.25\ny,B,0.9\n", {}),
        ("patient,label,risk\nx,A,0.25\ny,B,0.9\n", {"named": {"B": "Risk"}}),
        ("patient,label,b,a\nx,A,0.25,0.75\ny,B,0.9,0.1\n", {"classes": ["A", "B"]}),
    ],
)
def test_each_way_of_writing_probabilities_gives_the_same(read, text, options):
    found = read(text, **options)
    assert found.classes == ("A", "B")
    assert found.cases[["patient", "label"]].to_numpy().tolist() == [["x", "A"], ["y", "B"]]
    np.testing.assert_allclose(found.probabilities, EXPECTED)


def test_clam_predictions_are_averaged_over_a_barcodes_slides(read):
    found = read(
        "slide_id,Y,Y_hat,p_0,p_1\nTCGA-AA-0002-01Z,1.0,1.0,0.1,0.9\n"
        "TCGA-AA-0001-01Z,0.0,0.0,1,0\nTCGA-AA-0001-02Z,0.0,0.0,0.5,0.5\n"
    )
    cohort = build_cohort(found.cases, Study(classes=found.classes))
    assert cohort.labels.tolist() == [0, 1] and cohort.has_patient_ids
    np.testing.assert_allclose(found.by_patient(cohort)[0], EXPECTED)


def test_without_ids_each_row_is_a_patient_and_the_cohort_says_so(read):
    found = read("label,p_A,p_B,ood_score\nA,0.75,0.25,3\nA,0.75,0.25,4\n")
    cohort = build_cohort(found.cases, Study(classes=found.classes))
    assert not cohort.has_patient_ids
    assert found.by_patient(cohort)[1].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient,label,score\nx,A,0.5\n", "Cannot find the probabilities"),
        ("patient,p_A,p_B\nx,0.5,0.5\n", "label column"),
        ("patient,label,p_A,p_B\nx,A,0.5,0.5\ny,B,,0.5\n", "row 3: 'p_A' holds ''"),
        ("patient,label,p_A,p_B\nx,A,2.5,-1.5\n", "softmax"),
        ("patient,label,p_A,p_B,p_value\nx,A,0.5,0.5,0.3\n", "sum to 1.3"),
        ("patient,label,p_A,P_a\nx,A,0.5,0.5\n", "for one class"),
        ("patient,label,p_A\nx,A,0.5\ny,B,0.5\nz,C,0.5\n", "'B', 'C'"),
        ("slide,label,p_A,p_B\ns,A,0.5,0.5\ns,A,0.4,0.6\n", "listed twice"),
        ("patient,label,p_A,p_B\nx,A,0.5,0.5\nx,B,0.5,0.5\n", "more than one label"),
        ("patient,label,p_A,p_B\n", "no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(SitecalError, match=message):
        read(text)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_text_gives_back_the_very_numbers(values):
    frame = pd.DataFrame({"label": "A", "p_B": list(map(repr, values))})
    found = read_probabilities(frame, classes=["A", "B"])
    assert found.probabilities[:, 1].tolist() == values
