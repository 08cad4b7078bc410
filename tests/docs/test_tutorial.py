"""The tutorial's commands as written, and the files that they leave beside their reference."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd
import pytest

from sitecal.calibration.thresholds import Thresholds
from sitecal.validation.manifest import Manifest
from sitecal_client.folder import SiteFolder
from sitecal_shared.conformal.patients import Reason
from tests.deployment import SPLIT_KEY, seeded_site
from tests.docs.pages import FENCED, quoted, rows, section, text_of

pytestmark = pytest.mark.xdist_group("tutorial")

BLOCKS = FENCED.findall(text_of("tutorial"))
FORMATS = text_of("formats")
END = "-- end of a block --"
PATIENCE_S = 1200
TRAINING_SITES = ["Harbour", "Northgate", "Riverside"]


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The tutorial's folder, and what each block of commands printed.

    Only the port is changed, and the sites' split keys, which would be random, are put in place.
    """
    home = tmp_path_factory.mktemp("reader")
    for site in TRAINING_SITES:
        seeded_site(home / "seeded" / site)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    script = "".join(f"{body}echo '{END}'\n" for kind, body in BLOCKS if kind == "sh")
    script = script.replace("cd tutorial\n", "cd tutorial\nmv ../seeded/* .\n")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        (home / "printed").open("w") as printed,
        subprocess.Popen(
            ["bash", "-e", "-c", script.replace(":8443", f":{port}")],
            cwd=home,
            env=os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as shell,
    ):
        try:
            shell.wait(PATIENCE_S)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    output = (home / "printed").read_text()
    assert shell.returncode == 0, output[-3000:]
    return home / "tutorial", output.split(END)


def wording(text):
    """Figures depend on the machine, and on a real site's secret key."""
    return " ".join(re.sub(r"\d[\d.,]*\d|\d", "0", text).split())


def test_each_command_prints_what_the_page_shows(followed):
    outputs, missing = iter(followed[1]), []
    for kind, body in BLOCKS:
        if kind == "sh":
            printed = wording(next(outputs))
        else:
            missing += [line for line in body.splitlines() if wording(line) not in printed]
    assert missing == []


def test_the_pages_claims_hold(followed):
    folder, printed = followed
    assert len(list(folder.glob("slides/*.svs"))) == len(list(folder.glob("features/*.h5"))) == 286
    results = json.loads((folder / "study/results.json").read_text())
    assert sorted(results["training"]["sites"]) == TRAINING_SITES
    assert [site["guarantee"]["holds"] for site in results["sites"]] == [True] * 4
    assert results["held_out"]["coverage"]["value"] >= 0.9

    predicted = pd.read_csv(folder / "predictions.csv", index_col="patient")
    assert predicted["reason"].pop("synthetic-stranger") == "out-of-domain"
    reported = predicted[predicted["decision"] == "report"]
    assert len(predicted) == 5
    assert len(reported) >= 2
    assert reported["set"].equals(reported["label"])

    assert "warning  Guarantee" in "".join(printed)
    assert not json.loads((folder / "results/results.json").read_text())["exact"]
    for site in TRAINING_SITES:
        assert SiteFolder(folder / site).split_key() == SPLIT_KEY
        assert set(pd.read_csv(folder / f"{site}.csv")["site"]) == {site}
        assert len(list(folder.glob(f"{site}/releases/*/calibration-certificate.txt"))) == 1
        assert "worklist" in (folder / f"{site}.log").read_text()


@pytest.mark.parametrize(
    ("heading", "written"),
    [
        ("A site's folder", "Northgate"),
        ("A site's folder", "study/sites/Northgate"),
        ("The coordinator's folder", "coordinator"),
        ("An export", "results"),
        ("An export", "study/coordinator"),
        ("What `simulate` writes", "study"),
    ],
)
def test_the_reference_lists_every_file(followed, heading, written):
    listed = [name for row in rows(section(FORMATS, heading), "Path") for name in quoted(row[0])]
    found = [path.name + "/" * path.is_dir() for path in (followed[0] / written).iterdir()]
    names = [re.sub(r"-(wal|shm)$", "", name) for name in found]  # SQLite's own
    assert names
    assert [name for name in names if not any(fnmatch(name, each) for each in listed)] == []


def test_the_reference_gives_the_columns_and_reasons_of_predictions(followed):
    header = pd.read_csv(followed[0] / "predictions.csv").columns
    real = dict.fromkeys(re.sub(r"^p_.*", "p_<class>", name) for name in header)
    assert [name for row in rows(FORMATS, "Column") for name in quoted(row[0])] == list(real)
    assert {name for row in rows(FORMATS, "Reason") for name in quoted(row[0])} == set(Reason)


def test_the_reference_gives_the_fields_and_version_of_json_files(followed):
    def fields(pattern):
        document, _ = json.JSONDecoder().raw_decode(next(followed[0].glob(pattern)).read_text())
        assert f"Every format is at version {document['version']}." in FORMATS
        return set(document)

    listed = {name: {"version", *quoted(cell)} for name, cell in rows(FORMATS, "File")}
    assert listed == {
        "An invitation": fields("Northgate.invitation"),
        "A site's results.json": fields("Northgate/results.json"),
        "A release's manifest.json": fields("Northgate/releases/*/manifest.json"),
        "A release's issue.json": fields("Northgate/releases/*/issue.json"),
        "A pipeline's manifest.json": fields("Northgate/pipelines/*/manifest.json"),
        "A line of ledger.jsonl": fields("Northgate/ledger.jsonl"),
        "model.json": fields("results/model.json"),
        "federation.json": fields("results/federation.json"),
        "calibration.json": set(Thresholds.model_fields),
        "A validation's manifest.json": set(Manifest.model_fields),
    }
