import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.cases.export import write_csv
from sitecal_shared.errors import SitecalError


def written(frame, folder):
    write_csv(frame, folder / "out.csv")
    with (folder / "out.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"])
def test_formulas_stay_text(tmp_path, text, dtype):
    frame = pd.DataFrame({text: [text]}, dtype=dtype)
    assert written(frame, tmp_path) == [[f"'{text}"]] * 2
    assert frame.to_dict("list") == {text: [text]}


def test_numbers_and_gaps_are_unchanged(tmp_path):
    frame = pd.DataFrame({"id": ["-1", "+1e3", None], "score": [-0.5, float("-inf"), None]})
    assert written(frame, tmp_path)[1:] == [["-1", "-0.5"], ["+1e3", "-inf"], ["", ""]]


@given(st.text('=a,"\r\né', min_size=1))
def test_a_cell_never_spills_into_another(tmp_path_factory, text):
    _, (cell, _) = written(pd.DataFrame({"a": [text], "b": 1}), tmp_path_factory.mktemp("csv"))
    assert cell.removeprefix("'") == text
    assert not cell.lstrip().startswith("=")


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(SitecalError, match="Cannot write"):
        write_csv(pd.DataFrame({"a": [1]}), tmp_path)
