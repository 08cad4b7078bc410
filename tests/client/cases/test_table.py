from contextlib import nullcontext

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.cases.columns import Columns
from sitecal_client.cases.export import write_csv
from sitecal_client.cases.inference import infer_classes, infer_groups, refuse_slips
from sitecal_client.cases.table import read_cases
from sitecal_shared.errors import SitecalError


def table(text):
    header, *rows = (line.split(",") for line in text.split("\n"))
    return pd.DataFrame(rows, columns=header)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_t1_ids_are_text_in_and_out(tmp_path, suffix):
    ids = ["007", "7", "1e3", "NA"]
    path = tmp_path / f"cases.{suffix}"
    frame = pd.DataFrame({"patient": ids, "slide": ids, "label": "a"})
    getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path)
    write_csv(read_cases(path)[["patient", "slide"]], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split()[1:] == [f"{name},{name}" for name in ids]


@pytest.mark.parametrize(
    ("field", "values"),
    [("split", ["train", "test"]), ("site", ["Leeds", "York"]), ("label", ["LUAD", "LUSC"])],
)
def test_t7_a_patient_has_one_split_site_and_label(field, values):
    frame = table("patient,slide,label\nP1,S1,a\nP1,S2,a").assign(**{field: values})
    with pytest.raises(SitecalError, match=f"'P1' has more than one {field}: '{values[0]}', "):
        read_cases(frame)


def test_spellings_and_blanks_are_no_conflict():
    rows = "P1,S1,LUAD,Val,St Mary\nP1,S2,luad ,tune,ST  MARY\nP1,S3,,,\nP2,S4,LUAD,any,St Mary"
    cases = read_cases(table(f"patient,slide,label,split,site\n{rows}"))
    assert cases["split"].tolist() == ["tune", "tune", "tune", ""]
    assert (set(cases["label"]), set(cases["site"])) == ({"LUAD"}, {"St Mary"})


def test_columns_can_be_named_or_left_unread():
    frame = table("MRN,scan,dx,split,hospital,Gender,years\n1,S1,a,fold 3,Leeds,F,50")
    columns = Columns(patient="mrn", slide="scan", label="dx", split="", groups={"age": "years"})
    cases = read_cases(frame, columns=columns)
    assert cases.iloc[0].tolist() == ["1", "S1", "a", "", "", "F", "50"]
    assert list(read_cases(frame, columns=columns, groups=["age", "race"]).iloc[0, 5:]) == [
        "50",
        "",
    ]
    with pytest.raises(SitecalError, match="'age', which the study has no group"):
        read_cases(frame, columns=columns, groups=[])
    with pytest.raises(SitecalError, match=r"(?s)column 'centre'.*'hospital'"):
        read_cases(frame, columns=Columns(site="centre"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("patient,label\nP1,a", "slide column"),
        ("patient,slide\nP1,S1", "label column"),
        ("patient,slide,label\nP1,S1,a\n,S2,a", "no patient in row 2"),
        ("patient,slide,label\nP1,S1,a\nP2,S1,a", "'S1' is listed twice"),
        ("patient,slide,label\n1.23457E+11,S1,a", "rounded the patient id"),
        ("slide,label,split\nS1,a,fold1", "split 'fold1'"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(SitecalError, match=cause):
        read_cases(table(text))


def test_one_message_names_every_missing_column_and_its_option():
    with pytest.raises(SitecalError) as refusal:
        read_cases(table("Nr,Schnitt,Diagnose\n1,a,A"), columns=Columns(site="Klinik"))
    for field in ("site", "slide", "label", "patient"):
        assert f"--{field}-column (in site.toml or Python, columns.{field})" in str(refusal.value)


def test_without_patient_ids_tcga_barcodes_still_group_slides():
    slides = ["TCGA-05-4250-01Z-00-DX1.90f6", "scans/TCGA-05-4250-01Z-00-DX2.svs", "S3"]
    cases = read_cases(pd.DataFrame({"slide": slides}), need_labels=False)
    assert cases["patient"].tolist() == ["TCGA-05-4250", "TCGA-05-4250", "S3"]
    assert cases.attrs["patient_ids"] is False
    assert read_cases(pd.DataFrame({"slide": slides[:2]}), need_labels=False).attrs["patient_ids"]


def test_a_gdc_patient_table_with_a_stamp_slide_table():
    patients = table(
        "case_id,cases.submitter_id,label,demographic.gender,diagnoses.diagnosis_is_primary_disease"
        "\nu1,P1,LUAD,male,true\nu1,P1,LUAD,male,true\nu1,P1,Melanoma,male,false"
        "\nu2,P2,LUSC,'--,'--\nu3,P3,LUAD,male,true"
    )
    slides = table("PATIENT,FILENAME\nP1,a.h5\nP1,b.h5\nP2,c.h5\nP4,d.h5")
    cases = read_cases(patients, slides=slides)
    assert cases["label"].tolist() == ["LUAD", "LUAD", "LUSC", ""]
    assert cases["group:sex"].tolist() == ["male", "male", "", ""]


@pytest.mark.parametrize(
    ("slides", "cause"),
    [
        ("patient,slide\nX,a", r"(?s)slide table has: 'X'.*'P1', '007'"),
        ("patient,slide\nP1,a\n7,b", "patient '7', and the patient table '007'"),
        ("patient,slide,label\nP1,a,LUSC", "more than one label"),
        ("slide\na", "patient column"),
    ],
)
def test_tables_that_do_not_join(slides, cause):
    with pytest.raises(SitecalError, match=cause):
        read_cases(table("patient,label\nP1,LUAD\n007,LUSC"), slides=table(slides))


WORDS = st.sampled_from(
    ["", "NA", "1.0", "1", "01", " a", "A", "b  c", "é", "e\u0301", "M", "male"]
)


@given(st.lists(st.tuples(WORDS, WORDS, WORDS), min_size=1, max_size=8), st.booleans(), st.data())
def test_the_result_survives_parquet(tmp_path_factory, rows, with_ids, data):
    frame = pd.DataFrame(rows, columns=["label", "site", "stage"])
    frame["slide"] = [f"0{row}" for row in frame.index]
    if with_ids:
        frame["case_id"] = frame["slide"]
    groups = data.draw(st.sampled_from([None, ["Stage", "sex"]]))
    cases = read_cases(frame, columns=Columns(groups={"stage": "stage"}), groups=groups)
    path = tmp_path_factory.mktemp("site") / "cases.parquet"
    part = cases.iloc[data.draw(st.integers(0, len(rows) - 1)) :]
    part.to_parquet(path)
    again = read_cases(path, groups=groups)
    pd.testing.assert_frame_equal(again, part.reset_index(drop=True))
    assert again.attrs == {"patient_ids": with_ids}


@given(st.permutations(range(5)))
def test_inference_ignores_row_order(order):
    frame = table(
        "slide,label,sex,race\nS1,grade 10,M,\nS2,Grade 2,male,NA\nS3,grade 2,male,\n"
        "S4,,Female,\nS5,grade 1,Unknown,"
    )
    cases = read_cases(frame.iloc[order])
    assert infer_classes(cases) == ("grade 1", "Grade 2", "grade 10")
    assert infer_groups(cases) == {"sex": ("Female", "male")}


def test_inference_limits_from_both_sides():
    words = [f"word {number}" for number in range(257)]
    cases = read_cases(pd.DataFrame(dict.fromkeys(["slide", "label", "race"], words)))
    assert len(infer_classes(cases[:256])) == 256
    assert len(infer_groups(cases[:64])["race"]) == 64
    for infer, rows in ((infer_classes, 257), (infer_classes, 1), (infer_groups, 65)):
        with pytest.raises(SitecalError, match=r"2 to 256|limit is 64"):
            infer(cases[:rows])


def test_a_group_in_both_tables_comes_from_the_patient_table():
    patients = pd.DataFrame({"patient": ["a"], "label": "x", "race": "WHITE"})
    slides = pd.DataFrame({"patient": ["a"], "slide": "S1", "race": "W", "sex": "F"})
    (row,) = read_cases(patients, slides=slides).to_dict("records")
    assert (row["group:race"], row["group:sex"]) == ("WHITE", "F")


@pytest.mark.parametrize(
    ("common", "rare", "patients", "is_slip"),
    [
        ("LUAD", "LAUD", 1, True),
        ("CCRCC", "ccrc", 2, True),
        ("KIRC", "KIRP", 3, False),
        ("LUAD", "LUSC", 1, False),
        ("Grade 1", "Grade 4", 1, False),
    ],
)
def test_a_rare_label_like_a_common_one_is_taken_for_a_slip(common, rare, patients, is_slip):
    labels = [common] * 40 + [rare] * patients
    frame = read_cases(pd.DataFrame({"slide": range(len(labels)), "label": labels}))
    refusal = pytest.raises(SitecalError, match=f"slip for '{common}', which has 40")
    with refusal if is_slip else nullcontext():
        refuse_slips(frame, infer_classes(frame))
