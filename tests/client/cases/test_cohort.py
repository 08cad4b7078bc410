import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.table import read_cases
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, UNLABELLED
from sitecal_shared.errors import SitecalError
from sitecal_shared.roles import Split
from sitecal_shared.study import Study

LUNG = Study(
    classes=["LUSC", "LUAD"],
    out_of_domain=["normal"],
    groups={"sex": ["female", "male"], "age": [50.0, 70.0]},
)


def cohort_of(study=LUNG, words=None, **columns):
    frame = pd.DataFrame(columns)
    if "slide" not in frame:
        frame["slide"] = frame.index
    cases = read_cases(frame, groups=list(study.groups), need_labels=False)
    return build_cohort(cases, study, words=words or {})


@pytest.mark.parametrize("labels", [["0", "1", ""], [0, 1, None], ["0.0", "1.0", "NaN"]])
def test_t4_numeric_labels_with_a_blank(labels):
    cohort = cohort_of(Study(classes=[0, 1]), label=labels)
    assert cohort.labels.tolist() == [0, 1, UNLABELLED]
    assert cohort.label_names == ("0", "1", "")
    assert not cohort.has_patient_ids


def test_t5_classes_come_from_the_study():
    assert cohort_of(label=["LUAD", "LUSC"]).labels.tolist() == [1, 0]
    cohort = cohort_of(label=["luad ", "Normal"])
    assert (cohort.labels.tolist(), cohort.label_names) == ([1, OUT_OF_DOMAIN], ("LUAD", "normal"))
    with pytest.raises(SitecalError, match="label 'mesothelioma'"):
        cohort_of(label=["LUAD", "mesothelioma"])


def test_own_words_apply_only_where_they_fit():
    words = {"Adeno": "LUAD", "pending": "", "1": "male"}
    cohort = cohort_of(words=words, label=["adeno", "Pending"], sex=[1, 1], age=[1, 80])
    assert cohort.labels.tolist() == [1, UNLABELLED]
    assert (cohort.levels["sex"].tolist(), cohort.levels["age"].tolist()) == ([1, 1], [0, 2])


def test_levels_and_bins():
    cohort = cohort_of(sex=["F", "MALE", "unknown", ""], age=["49,9", "50", "70.0", "'--"])
    assert cohort.levels["sex"].tolist() == [0, 1, 2, 2]
    assert cohort.levels["age"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sex": ["X"]}, "sex 'X'"),
        ({"age": ["1,234"]}, "age '1,234'"),
        ({"patient": ["P1", "P1"], "age": [49, 51]}, "'P1' has more than one age"),
        ({"label": ["a"], "words": {"a": "LUDA"}}, "mapped to 'LUDA'"),
        ({"label": ["a"], "words": {"a": "LUAD", "A": "LUSC"}}, "mapped twice"),
        ({"label": ["NA"], "words": {"NA": "normal"}}, "missing value"),
        ({"label": ["NA"], "study": Study(classes=["NA", "b"])}, "'NA' cannot be told"),
    ],
)
def test_refusals_name_the_cause(arguments, cause):
    with pytest.raises(SitecalError, match=cause):
        cohort_of(**arguments)


ROWS = pd.DataFrame(
    [
        ["P2", "b", "LUAD", "test", "60"],
        ["P2", "a", "", "", ""],
        ["P2", "c", "", "", "61"],
        ["P10", "d", "LUSC", "", "40"],
    ],
    columns=["patient", "slide", "label", "split", "age"],
)


@given(st.permutations(range(4)))
def test_row_order_changes_nothing(order):
    cohort = cohort_of(**ROWS.iloc[order])
    assert (cohort.patients, cohort.slides) == (("P10", "P2"), (("d",), ("a", "b", "c")))
    assert cohort.named_splits == (None, Split.TEST)
    assert (cohort.labels.tolist(), cohort.levels["age"].tolist()) == ([0, 1], [0, 1])


def test_a_patient_goes_with_their_last_slide():
    cohort = cohort_of(**ROWS).without_slides(["d", "b"])
    assert (cohort.patients, cohort.slides) == (("P2",), (("a", "c"),))
    assert (cohort.label_names, cohort.levels["age"].tolist()) == (("LUAD",), [1])
    assert len(cohort.without_slides(["a", "c"])) == 0
