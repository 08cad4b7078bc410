import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.cases import reading, rows
from sitecal_client.cases.export import write_csv
from sitecal_client.cases.table import read_cases
from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_TABLE_ROWS

CLEAN = "patient,slide,label\n007,S1,LUAD\n7,S2,\n"
EXPECTED = [["007", "S1", "LUAD"], ["7", "S2", ""]]


def rows_of(source):
    return read_cases(source)[["patient", "slide", "label"]].to_numpy().tolist()


def saved(folder, content, name="cases.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def workbook(folder, *merged, **sheets):
    book = openpyxl.Workbook()
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        for row in table:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(folder / "cases.xlsx")
    return folder / "cases.xlsx"


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", separator) for separator in (",", ";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,\n", ",\n")),
        "\ufeff" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Patient, slide and "label\n\n' + CLEAN,
        ',Case ID,SLIDE_ID,Label\n0,="007",S1,LUAD\n1,"7",S2\u00a0,NA\n',
        CLEAN + CLEAN,
        CLEAN + "\ufeff" + CLEAN.replace("patient,slide,label", "Patient,Slide,Label"),
        *(CLEAN.replace("S2,", f"S2,{error}") for error in ("#N/A", "#NV", "#¡VALOR!")),
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    assert rows_of(saved(tmp_path, text)) == EXPECTED


def test_a_zip_made_on_a_mac(tmp_path):
    with zipfile.ZipFile(tmp_path / "cases.csv.zip", "w") as archive:
        archive.writestr("cases.csv", CLEAN)
        archive.writestr("__MACOSX/._cases.csv", b"\0\5")
    assert rows_of(tmp_path / "cases.csv.zip") == EXPECTED


def test_a_workbook_with_notes_a_title_numbers_and_merged_cells(tmp_path):
    table = [["Cohort"], [], ["Patient", "Slide", "Label"], ["007", 1, 0], [7, 2, None]]
    path = workbook(tmp_path, "C4:C5", notes=[["Label", "The diagnosis"]], cases=table)
    assert rows_of(path) == [["007", "1", "0"], ["7", "2", "0"]]


def test_a_table_far_from_the_corner_in_a_file_called_otherwise(tmp_path):
    table = [[], [], *([None, None, *row] for row in (["patient", "slide", "label"], *EXPECTED))]
    table += [[None, None, None, "S3"]]
    path = workbook(tmp_path, "C5:C6", cases=table).rename(tmp_path / "CASES.XLS")
    assert rows_of(path) == [*EXPECTED, ["7", "S3", ""]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([datetime.date(2026, 1, 2), "S1", "a"], "made a date of the patient id '2026-01-02"),
        (["P1", "S1", datetime.date(2026, 3, 4)], "made a date of the label '2026-03-04"),
        (["P1", 1234567890123456, "a"], "rounded the slide id"),
        (["#N/A", "S1", "a"], "no patient in row 2"),
    ],
)
def test_t1_what_a_workbook_has_made_of_a_cell_is_refused(tmp_path, row, cause):
    path = workbook(tmp_path, cases=[["patient", "slide", "label"], row])
    with pytest.raises(SitecalError, match=cause):
        read_cases(path)


def open_document(folder, table, span=""):
    def cell(text):
        words = f'office:value-type="string"><text:p>{text}</text:p>' if text else ">"
        return f"<table:table-cell {span if text == 'LUAD' else ''} {words}</table:table-cell>"

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in table)
    with zipfile.ZipFile(folder / "cases.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="A">{body}</table:table>')
    return folder / "cases.ods"


def test_an_open_document_is_read_unless_it_merges_rows(tmp_path):
    table = [["Cohort"], ["patient", "slide", "label"], *EXPECTED]
    assert rows_of(open_document(tmp_path, table, 'table:number-rows-spanned="1"')) == EXPECTED
    with pytest.raises(SitecalError, match="merged over several rows"):
        read_cases(open_document(tmp_path, table, 'table:number-rows-spanned="2"'))


@pytest.mark.parametrize("more", [[], ["sex"]])
def test_a_table_on_each_of_two_sheets_is_refused(tmp_path, more):
    table = [["slide", "label"], ["S1", "a"]]
    with pytest.raises(SitecalError, match="'Leeds', 'York'"):
        read_cases(workbook(tmp_path, Leeds=table, York=[table[0] + more, table[1]]))


def test_typed_columns_and_an_index(tmp_path):
    frame = pd.DataFrame(
        {"patient": [2**60 + 1, 7], "slide": pd.Categorical(["a", "b"]), "label": [1.0, None]}
    ).set_index("patient")
    frame.to_parquet(tmp_path / "cases.parquet")
    expected = [[str(2**60 + 1), "a", "1"], ["7", "b", ""]]
    assert rows_of(frame) == rows_of(tmp_path / "cases.parquet") == expected


@pytest.mark.parametrize("index", [["slide"], ["patient"], ["slide", "patient", "label"]])
def test_an_index_counts_as_columns(tmp_path, index):
    frame = pd.DataFrame({"label": ["a", None], "patient": [1, 2], "slide": ["S1", "S2"]})
    frame.set_index(index).to_parquet(tmp_path / "cases.parquet")
    for source in (frame.set_index(index), frame.set_axis([5, 5]), tmp_path / "cases.parquet"):
        assert rows_of(source) == [["1", "S1", "a"], ["2", "S2", ""]]


@given(
    st.lists(st.text("=+-@a1 ", min_size=1).map(str.strip).filter(bool), min_size=1, unique=True)
)
def test_our_own_csv_reads_back_unchanged(tmp_path_factory, slides):
    path = tmp_path_factory.mktemp("own") / "cases.csv"
    write_csv(pd.DataFrame({"slide": slides, "label": "+ve"}), path)
    assert rows_of(path) == [[slide, slide, "+ve"] for slide in slides]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "slide,label\n", "no rows"),
        ("a.csv", CLEAN + "P3,S3,Lung, left\n", "row 4 has 4 cells"),
        ("a.csv", CLEAN + "P3,S", "row 4 has 2 cells"),
        ("a.csv", CLEAN + 'P3,S3,"LUAD\nP4,S4,LUSC\n', "row 4.*quotation marks"),
        ("a.csv", "slide,label,label\nS1,a,b\n", "2 columns called 'label'"),
        ("a.csv", CLEAN + "slide,patient,label\nS3,P3,LUAD\n", "row 4 repeats the header"),
        ("a.csv", CLEAN + "#N/A,S3,LUAD\n#N/A,S4,LUAD\n", "no patient in row 4, 5"),
        ("a.csv", CLEAN + "1E+11,S3,LUAD\n", "row 4.*rounded the patient id"),
        ("~$a.xlsx", b"\5Sarah", "lock on an open file. Give a.xlsx"),
        ("a.ods", CLEAN, "Cannot read"),
        ("a.csv", CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("a.csv", CLEAN.encode() + b"P3,S3,B\xe9nin\n", "CSV UTF-8"),
        pytest.param("a.csv", "x" * 5_000_000, "line of over", id="endless"),
        ("a.zip", CLEAN, "Cannot read"),
        ("a.xlsx", CLEAN, "as a workbook"),
        ("a.parquet", CLEAN, "Cannot read"),
    ],
)
def test_refusals_name_the_cause(tmp_path, name, content, cause):
    with pytest.raises(SitecalError, match=cause):
        read_cases(saved(tmp_path, content, name))


def test_row_limit_of_text_from_both_sides(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_TABLE_ROWS", 2)
    monkeypatch.setattr(rows, "_CHUNK_CELLS", 3)
    assert rows_of(saved(tmp_path, CLEAN)) == EXPECTED
    with pytest.raises(SitecalError, match="limit of 2 rows"):
        read_cases(saved(tmp_path, CLEAN + "P3,S3,LUAD\n"))


def test_row_limit_of_frames_from_both_sides(tmp_path):
    frame = pd.DataFrame({"slide": np.zeros(MAX_TABLE_ROWS + 1, np.int8)})
    assert reading.open_table(frame[1:], [], "It").header == ["slide"]
    frame.to_parquet(tmp_path / "cases.parquet")
    for source in (frame, tmp_path / "cases.parquet"):
        with pytest.raises(SitecalError, match="limit of 2,000,000 rows"):
            read_cases(source)
