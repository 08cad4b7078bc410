"""A whole study over real Flower with TLS, with every byte that reaches the coordinator kept."""

import json
import shutil
import struct

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import sitecal
from sitecal.simulation.processes import run_over_flower
from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import MASKED, Ledger
from sitecal_server.asking import SitesFailed
from sitecal_server.rounds.study import run_study
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.wire import Reply, unpack
from tests.server.link.recording import recording
from tests.small_study import (
    QUICK,
    RecordingLink,
    direct_link,
    propose,
    read_table,
    site_folders,
)

pytestmark = pytest.mark.xdist_group("over-flower")


@pytest.fixture(scope="module")
def recorded(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("flower") / "out"
    with recording() as seen:
        done = sitecal.simulate(*cohort, out, settings=QUICK, processes=True)
    return done, seen


def numbers(tree):
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from numbers(branch)
    elif isinstance(tree, float):
        yield tree


def secrets_of(cohort, folders):
    """Ids, paths and thresholds, in each form that they could take in a message."""
    cases = read_table(cohort[0])
    words = {*cases["patient"], *cases["slide"], str(cohort[1].parent), "cases.parquet", ".h5\0"}
    words |= {str(folder.root.parent) for folder in folders}
    secrets = {word.encode(encoding) for word in words for encoding in ("utf-8", "utf-16-le")}
    for folder in folders:
        secrets |= {folder.split_key(), folder.identity.read_bytes()}
        for manifest in folder.releases.glob("*/manifest.json"):
            calibration = json.loads(manifest.read_text())["calibration"]
            # What the federation sent this site is no secret; its own patients' scores are.
            known = json.loads((folder.root.parents[1] / "coordinator/federation.json").read_text())
            for number in set(numbers(calibration)) - set(numbers(known)):
                if len(repr(number)) > 12:
                    secrets |= {repr(number)[:11].encode(), struct.pack("<d", number)}
                    fixed = struct.pack("<q", round(number * 2**24))
                    if fixed.count(0) <= 5:  # or any small count would match it
                        secrets.add(fixed)
    return secrets


def leaks(secrets, content):
    return {secret for secret in secrets if secret in content}


def looks_masked(words):
    """Unmasked words are small: their top 16 bits are all zeros or all ones."""
    return np.isin(words >> 48, [0, 0xFFFF]).sum() <= 2 + len(words) / 1000


def summands(replies):
    return [a["words"] for _, a in (unpack(reply, Reply) for reply in replies) if "words" in a]


def test_processes_give_the_in_process_predictions(recorded, simulation):
    pd.testing.assert_frame_equal(recorded[0].predictions(), simulation.predictions(), atol=1e-6)


def test_no_id_path_or_threshold_reaches_the_coordinator(recorded, cohort):
    done, seen = recorded
    folders = [SiteFolder(root) for root in done.sites.values()]
    secrets = secrets_of(cohort, folders)
    assert len(seen.raw) > 1_000_000
    assert not leaks(secrets, seen.raw)
    for path in (done.report.parent / "coordinator").rglob("*.*"):
        assert not leaks(secrets, path.read_bytes()), path

    # The same search does find them where they are.
    north = SiteFolder(done.sites["North"])
    assert leaks(secrets, north.predictions.read_bytes())
    assert len(leaks(secrets, next(north.releases.glob("*/manifest.json")).read_bytes())) >= 2


def test_every_update_is_masked_and_in_a_ledger(recorded, cohort, tmp_path):
    done, seen = recorded
    ledgers = [Ledger(SiteFolder(root).ledger).entries for root in done.sites.values()]
    sent = [entry.disclosure for entries in ledgers for entry in entries]
    assert sorted(d.size_bytes for d in sent) == sorted(len(reply) for reply in seen.replies)
    assert len(summands(seen.replies)) == sum(d.form == MASKED for d in sent) > 40
    assert all(looks_masked(words) for words in summands(seen.replies))

    # The same check fails on every summand of sites that do not mask.
    folders = site_folders(cohort, tmp_path)
    link = RecordingLink(direct_link(folders, masked=False))
    run_study(link, propose(folders))
    plain = summands(reply for _, replies in link.exchanges for reply in replies.values())
    assert not any(looks_masked(words) for words in plain if len(words) > 10)


def test_the_coordinator_keeps_no_exact_figure_of_a_site(recorded):
    folder = recorded[0].report.parent / "coordinator"
    results = json.loads((folder / "results.json").read_text())
    assert (results["exact"], results["sites"]) == (False, [])
    assert "histograms" not in safetensors.numpy.load_file(folder / "model.safetensors")


def test_errors_inside_sites_stay_there(cohort, tmp_path):
    features = shutil.copytree(cohort[1], tmp_path / "features")
    (features / "synthetic-1-0003-s1.h5").write_bytes(b"cut off")
    folders = site_folders((cohort[0], features), tmp_path / "sites", only=["North", "South"])
    proposal = propose(folders)
    (folders["South"].root / "studies").write_text("not a folder")

    with recording() as seen, pytest.raises(SitesFailed) as failure:
        run_over_flower(
            folders,
            lambda link: run_study(link, proposal),
            tls_folder=tmp_path / "tls",
        )
    assert failure.value.faults == {"North": Fault.INPUT, "South": Fault.INTERNAL}
    assert "synthetic-1-0003-s1" in folders["North"].last_error.read_text()
    assert str(tmp_path) in folders["South"].last_error.read_text()
    secrets = secrets_of(cohort, folders.values()) | {b"Traceback", b"NotADirectoryError"}
    assert not leaks(secrets, seen.raw + str(failure.value).encode())
