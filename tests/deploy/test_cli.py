import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.small_study import QUICK, read_table

SET_QUICK = [f"--set={key}={value}" for key, value in QUICK.items()]


def sitecal(*arguments, cwd=None):
    command = [sys.executable, "-m", "sitecal", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sitecal", "simulate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--site-column" in done.stdout
    assert not re.search(r"\| +(torch|flwr|pandas|numpy)$", done.stderr, re.MULTILINE)
    assert re.search(r"\| +typer$", done.stderr, re.MULTILINE)


def test_the_demo_ends_by_printing_where_its_report_is(tmp_path):
    (tmp_path / "sitecal-demo").mkdir()
    done = sitecal("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    report = Path(done.stdout.splitlines()[-1].removeprefix("Report: "))
    assert report.is_relative_to(tmp_path / "sitecal-demo-2")
    assert "synthetic" in report.read_text().lower()
    assert len(list(report.parent.glob("sites/*/releases/*/calibration-certificate.txt"))) == 4


def test_simulate_then_predict_with_a_tables_own_column_names(cohort, tmp_path):
    names = {"patient": "MRN", "label": "Histology", "site": "Centre", "sex": "M/F"}
    read_table(cohort[0]).rename(columns=names).to_csv(tmp_path / "c.csv", sep=";", index=False)
    given = ["--cases", "c.csv", "--features", cohort[1], "--patient-column", "MRN"]
    done = sitecal(
        *("simulate", *given, "--out", "out", *SET_QUICK, "--role", "East=calibrate"),
        *("--label-column", "Histology", "--site-column", "Centre", "--group-column", "sex=M/F"),
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert "Outpost" in done.stdout

    predict = ["site", "predict", "--dir", "out/sites/North", *given, "--out"]
    done = sitecal(*predict, "new.csv", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "shaped this model" in done.stderr
    assert len(read_table(tmp_path / "new.csv")) == 298

    before = (tmp_path / "c.csv").read_bytes()
    assert "would be lost" in sitecal(*predict, "c.csv", cwd=tmp_path).stderr
    assert (tmp_path / "c.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (["--cases", "nowhere.csv"], "nowhere.csv"),
        (["--set", "calibration.alpha=5"], "calibration.alpha"),
        (["--site-column", "[bold]town"], "[bold]town"),
        (["--role", "North"], "SITE=ROLE"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_no_traceback(cohort, tmp_path, change, cause):
    out = tmp_path / "out"
    done = sitecal("simulate", "--cases", cohort[0], "--features", cohort[1], "--out", out, *change)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert not out.exists()
