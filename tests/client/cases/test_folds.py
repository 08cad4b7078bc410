import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sitecal_client.cases.columns import Columns
from sitecal_client.cases.folds import UNUSED, column_folds, with_fold
from sitecal_client.cases.split_files import file_folds
from sitecal_client.cases.table import read_cases
from sitecal_shared.errors import SitecalError

TABLE = pd.DataFrame(
    {"patient": list("aabcde"), "slide": ["1", "2", "3", "007", "50", "6"], "label": "x"}
)
EXPECTED = {"a": "train", "b": "train", "c": "tune", "d": "test", "e": UNUSED}


def from_file(tmp_path, text, table=TABLE):
    (file := tmp_path / "splits_0.csv").write_text(text)
    return file_folds([file], read_cases(table)).iloc[:, 0].to_dict()


def from_columns(pattern, **columns):
    return column_folds(pattern, TABLE.assign(**columns), slides=None, columns=Columns())


@pytest.mark.parametrize(
    "text",
    [
        ",train,val,test\n0,1,007,50\n1,2,,\n2,3,,\n",
        ",train,val,test\n0,1,7.0,50.0\n1,2,,\n2,3,,\n",
        "Train;Validation;Test\n1.svs;007.svs;50.svs\n2.svs\n3.svs;NA\n",
        "train;val;test\n1;7,0;50,0\n3;;\n",
        "train,val,test\na,c,d\nb,,\n",
        ",train,val,test\n1,True,False,False\n3,TRUE,FALSE,FALSE\n7,False,True,False\n"
        "50,False,False,True\n6,False,False,False\n",
        ",,train,val,test\n,a,1,0,0\n,b,1,0,0\n,c,0,1,0\n,d,0,0,1.0\n",
    ],
)
def test_forms_of_a_split_file(tmp_path, text):
    assert from_file(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train,test\n1,2\n", "puts 'a' in more than one split"),
        ("train,test\nq,r\n", "No id in"),
        ("slide,split\n1,train\n", "no split file"),
        ("train,test\n1,3,6\n", "row 2 has more cells"),
    ],
)
def test_faulty_split_files(tmp_path, text, message):
    with pytest.raises(SitecalError, match=message):
        from_file(tmp_path, text)


def test_a_number_that_could_be_two_slides_is_refused(tmp_path):
    table = TABLE.assign(slide=["1", "2", "3", "007", "07", "6"])
    with pytest.raises(SitecalError, match="could be any of the patients 'c', 'd'"):
        from_file(tmp_path, "train,test\n1,7.0\n", table)


def test_a_folder_gives_each_fold_once_and_in_order(tmp_path):
    for name in ("10", "2", "2_bool", "2_descriptor", "2 - Copy", "2 (1)"):
        (tmp_path / f"splits_{name}.csv").write_text("train,test\n1,3\n")
    (tmp_path / "~$splits_2.csv").touch()
    assert list(file_folds([tmp_path], read_cases(TABLE))) == ["splits_2.csv", "splits_10.csv"]


def test_a_folder_may_name_its_splits_but_holds_one_set(tmp_path):
    for name in ("tcga_lung_splits_0.csv", "TCGA_lung_splits_1.CSV", "._tcga_lung_splits_0.csv"):
        (tmp_path / name).write_text("train,test\n1,3\n")
    found = file_folds([tmp_path], read_cases(TABLE))
    assert list(found) == ["tcga_lung_splits_0.csv", "TCGA_lung_splits_1.CSV"]
    (tmp_path / "kidney_splits_0.csv").write_text("train,test\n1,3\n")
    with pytest.raises(SitecalError, match="several sets of splits"):
        file_folds([tmp_path], read_cases(TABLE))


def test_columns_of_splits():
    first = ["train", "", "Train", "val", "test", ""]
    folds = from_columns("Fold_*", fold_0=first, fold_1=["test"] * 2 + ["train"] * 4)
    assert list(folds) == ["fold_0", "fold_1"]
    assert folds["fold_0"].to_dict() == EXPECTED


def test_a_patient_in_two_folds_is_refused():
    with pytest.raises(SitecalError, match="'a' has more than one value of fold"):
        from_columns("fold", fold=[1, 2, 1, 2, 1, 2])


@settings(max_examples=8)
@given(st.lists(st.sampled_from([1, 2, 10, None]), min_size=3, max_size=3))
def test_each_numbered_patient_is_held_out_once(others):
    numbers = [1, 1, 2, *others]
    frame, folds = read_cases(TABLE), from_columns("fold", fold=numbers)
    tables = [with_fold(frame, folds[name]) for name in folds]
    held_out = sum(table["split"] == "calibrate" for table in tables)
    assert list(held_out) == [number is not None for number in numbers]
    assert list(tables[0]["label"] == "") == [number is None for number in numbers]


def test_t7_published_clam_files_agree_but_split_patients(real_data):
    folder = real_data / "tables" / "clam"
    frame = read_cases(real_data / "lung" / "cases.csv")
    files = [folder / "tcga_lung_splits_0.csv", folder / "tcga_lung_splits_0_bool.csv"]
    with pytest.raises(SitecalError, match=r"'TCGA-49-4501'.* in more than one split"):
        file_folds(files, frame)
    by_slide = file_folds(files, frame.assign(patient=frame["slide"]))
    lists, flags = (fold for _, fold in by_slide.items())
    assert list(lists) == list(flags)
    assert lists.value_counts().to_dict() == {"train": 785, "tune": 86, "test": 87}
