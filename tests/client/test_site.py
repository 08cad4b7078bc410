"""What a site refuses, and what it records."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sitecal_client.daily.erasure.forget import forget
from sitecal_client.daily.store import Store
from sitecal_client.earlier_sums import Summed
from sitecal_client.folder import Policy
from sitecal_client.ledger import Ledger
from sitecal_client.site import Site
from sitecal_server.asking import SitesFailed
from sitecal_server.federation import Federation
from sitecal_server.rounds.study import run_study
from sitecal_shared.errors import SitecalError
from sitecal_shared.guard import Evidence
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.masking import Masker
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.statistics import Counts, Moments, Standardise
from sitecal_shared.protocol.statuses import Joined
from sitecal_shared.protocol.wire import Reply, Request, pack_request, unpack
from sitecal_shared.storage.documents import load_document
from tests.small_study import (
    CLASSES,
    RecordingLink,
    direct_link,
    propose,
    read_table,
    set_settings,
    site_folders,
)

JOB = "0" * 32


@pytest.fixture
def folders(cohort, tmp_path):
    return site_folders(cohort, tmp_path)


def ask(site, step, counter):
    return unpack(site.handle(pack_request(step, job=JOB, counter=counter)), Reply)[0]


def opened(folders):
    """North with a study open, and every site's signed key."""
    sites = {name: Site(folder) for name, folder in folders.items()}
    check = steps.Check(proposal=propose(folders))
    signed = {name: Joined(**ask(site, check, 0).status).signed for name, site in sites.items()}
    return sites["North"], signed


def introduced(folders):
    north, signed = opened(folders)
    assert ask(north, steps.Introduce(members=tuple(signed.values())), 1).fault is None
    return north


def set_policy(folders, **policy):
    for folder in folders.values():
        set_settings(folder, **{f"policy.{key}": value for key, value in policy.items()})


@pytest.mark.parametrize(
    "change",
    [
        {"masking_key": Masker("x").public_key},
        {"holdings": (Holding.TEST,)},
        {"smallest_cohort": 2},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_statement_that_its_site_did_not_sign_is_refused(folders, change):
    north, signed = opened(folders)
    forged = signed["South"].member.model_copy(update=change)
    signed["South"] = signed["South"].model_copy(update={"member": forged})
    assert ask(north, steps.Introduce(members=tuple(signed.values())), 1).fault is Fault.KEYS
    assert ask(north, Moments(), 2).fault is Fault.ORDER


def test_a_federation_with_a_site_left_out_is_refused(folders):
    north, signed = opened(folders)
    del signed["South"]
    assert ask(north, steps.Introduce(members=tuple(signed.values())), 1).fault is Fault.KEYS


def test_a_resent_request_gets_the_same_bytes_and_an_old_one_none(folders):
    north = introduced(folders)
    first, second = (pack_request(Moments(), job=JOB, counter=n) for n in (2, 3))
    answer = north.handle(first)
    assert north.handle(first) == answer
    assert len(Ledger(folders["North"].ledger).entries) == 3
    assert north.handle(second) != answer
    assert unpack(north.handle(first), Reply)[0].fault is Fault.ORDER


def test_a_step_without_those_before_it_is_refused(folders):
    assert ask(introduced(folders), steps.Freeze(evidence=Evidence()), 2).fault is Fault.ORDER


def test_nothing_upstream_runs_again_after_calibration(folders):
    link = RecordingLink(direct_link(folders))
    known = run_study(link, propose(folders)).checkpoint
    job = unpack(link.exchanges[0][0]["North"], Request)[0].job
    for step in (
        steps.TuningLoss(weights=known.training.weights),
        steps.Calibrate(floors=known.floors),
    ):
        answer = link.link.handlers["North"](pack_request(step, job=job, counter=999))
        assert unpack(answer, Reply)[0].fault is Fault.ORDER


@pytest.mark.parametrize("mean", [np.zeros(3), np.full(64, np.nan)])
def test_arrays_of_the_wrong_shape_or_not_finite_are_refused(folders, mean):
    step = Standardise(mean=mean, scale=np.ones(64), counts=np.ones(3))
    assert ask(introduced(folders), step, 2).fault is Fault.MALFORMED


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.integers(0, 10_000), st.binary(min_size=1, max_size=4))
def test_a_damaged_request_gets_a_fixed_code(folders, position, damage):
    step = steps.TuningLoss(weights=np.ones(4, np.float32))
    request = pack_request(step, job=JOB, counter=1)
    position %= len(request)
    damaged = request[:position] + damage + request[position + len(damage) :]
    for path in folders["Outpost"].root.glob("ledger.*"):
        path.unlink()
    reply, _ = unpack(Site(folders["Outpost"]).handle(damaged), Reply)
    assert reply.fault in (Fault.MALFORMED, Fault.RESTARTED)


def test_by_default_two_sites_do_not_sum(cohort, tmp_path):
    folders = site_folders(cohort, tmp_path, only=["North", "South", "West"])
    set_policy(folders, smallest_cohort=Policy().smallest_cohort)
    with pytest.raises(SitecalError, match="policies need 3 sites"):
        run_study(direct_link(folders), propose(folders))
    assert ask(introduced(folders), Moments(), 2).fault is Fault.COHORT


def test_a_sum_is_not_repeated_without_one_site_unless_the_operator_consents(folders):
    def counts(names):
        chosen = {name: folders[name] for name in names}
        return Federation(direct_link(chosen), propose(chosen)).sum(Counts())

    set_policy(folders, allow_changed_cohort=Policy().allow_changed_cohort)
    everyone = counts(["East", "North", "South"])["counts"]
    assert (counts(["East", "North", "South"])["counts"] == everyone).all()
    with pytest.raises(SitesFailed) as failure:
        counts(["North", "South"])
    assert set(failure.value.faults.values()) == {Fault.REPEATED_SUM}
    assert "'East'" in folders["North"].last_error.read_text()
    set_policy(folders, allow_changed_cohort=True)
    assert counts(["North", "South"])["counts"].sum() < everyone.sum()


def _drop(table, rows):
    return table.drop(rows)


def _relabel(table, rows):
    other = dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True))
    return table.assign(
        label=table["label"].mask(table.index.isin(rows), table["label"].map(other))
    )


@pytest.mark.parametrize(
    ("change", "split", "patients", "refused"),
    [
        (_drop, "train", 1, True),
        (_drop, "train", 10, True),
        (_drop, "train", 11, False),
        (_relabel, "train", 1, True),
        (_drop, "calibrate", 1, True),
        (_drop, "tune", 1, True),
    ],
)
def test_a_sum_is_not_repeated_on_nearly_the_same_patients(
    folders, change, split, patients, refused
):
    def counts():
        proposal = propose(folders)
        return proposal, Federation(direct_link(folders), proposal).sum(Counts())

    north = folders["North"]
    set_policy(folders, allow_changed_cohort=Policy().allow_changed_cohort)
    splits = read_table(north.study(counts()[0].id).splits)
    chosen = splits["patient"][splits["split"] == split].unique()[:patients]
    path = north.root / north.settings().cases
    table = pd.read_parquet(path)
    change(table, table.index[table["patient"].isin(chosen)]).to_parquet(path)
    if refused:
        with pytest.raises(SitesFailed) as failure:
            counts()
        assert failure.value.faults == {"North": Fault.REPEATED_SUM}
        assert f"only {patients} of them" in north.last_error.read_text()
        assert f"add {11 - patients} more" in north.last_error.read_text()
        set_policy(folders, allow_changed_cohort=True)
    assert counts()[1]["counts"].sum()


def test_a_forgotten_patient_leaves_no_hash(folders):
    north, proposal = folders["North"], propose(folders)
    set_policy(folders, allow_changed_cohort=Policy().allow_changed_cohort)
    Federation(direct_link(folders), proposal).sum(Counts())

    def hashes():
        sums = [load_document(path, Summed).patients for path in north.sums.iterdir()]
        return {pair for patients in sums for pair in patients.items() if pair[1]}

    before, splits = hashes(), read_table(north.study(proposal.id).splits)
    forget(Store(north), splits["patient"][splits["split"] == "train"].iloc[0])
    assert len(before - hashes()) == 1


def test_the_ledger_holds_every_answer_and_notices_a_change(folders):
    link = RecordingLink(direct_link(folders))
    run_study(link, propose(folders))
    for name, folder in folders.items():
        sent = [replies[name] for _, replies in link.exchanges if name in replies]
        recorded = [entry.disclosure.sha256 for entry in Ledger(folder.ledger).entries]
        assert recorded == [hashlib.sha256(answer).hexdigest() for answer in sent]

    path = folders["North"].ledger
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:3] + lines[4:]))
    with pytest.raises(SitecalError, match="line 4"):
        Ledger(path)


def test_secrets_are_their_owners_alone(folders):
    north = folders["North"]
    paths = [north.root, *north.identity.parent.iterdir()]
    assert len(paths) == 3
    assert not any(path.stat().st_mode & 0o077 for path in paths)
