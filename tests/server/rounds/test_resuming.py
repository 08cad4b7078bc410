"""Resuming, leaving a site out and joining late, with sites in this process."""

import json
import shutil

import h5py
import pytest

from sitecal_client.approvals import Approvals
from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import MASKED, Ledger
from sitecal_client.release.release import load_release
from sitecal_client.site import Site
from sitecal_server.asking import SitesFailed
from sitecal_server.checkpoint import Checkpoint
from sitecal_server.rounds.study import admit_site, run_study
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.proposal import Approval
from tests.small_study import direct_link, propose, read_table, set_settings, site_folders

THREE = ["East", "North", "South"]
IN_ROUND_3, IN_ALL = 16, 27  # exchanges


class Killed(BaseException):
    pass


class OnDisk:
    def __init__(self):
        self.saved = []

    def load(self):
        return Checkpoint.model_validate_json(self.saved[-1]) if self.saved else None

    def save(self, checkpoint):
        self.saved.append(checkpoint.model_dump_json())


class Interrupted:
    """Calls `event` once the sites have answered exchange number `after`."""

    def __init__(self, link, after, event):
        self.link, self.after, self.event, self.exchanges = link, after, event, 0

    def exchange(self, requests, *, reply_limit):
        replies = self.link.exchange(requests, reply_limit=reply_limit)
        self.exchanges += 1
        if self.exchanges == self.after:
            self.event()
        return replies


def kill():
    raise Killed


def releases(folders):
    return {name: load_release(folder).name for name, folder in folders.items()}


def stopped(folders, after=IN_ROUND_3):
    checkpoints, proposal = OnDisk(), propose(folders)
    with pytest.raises(Killed):
        link = Interrupted(direct_link(folders), after, kill)
        run_study(link, proposal, checkpoints=checkpoints)
    return proposal, checkpoints


def approve(folders, proposal, **consent):
    for folder in folders.values():
        approvals = Approvals(folder)
        offered = approvals.receive(proposal, folder.settings())
        approvals.decide(offered, Approval.APPROVED, by="a test", **consent)


def among(proposal, folders, **changes):
    roster = propose(folders, name="for its roster").roster
    return proposal.model_copy(update={"roster": roster, **changes})


@pytest.fixture
def folders(cohort, tmp_path):
    return site_folders(cohort, tmp_path / "sites", only=THREE)


@pytest.fixture(scope="module")
def undisturbed(cohort, tmp_path_factory):
    folders = site_folders(cohort, tmp_path_factory.mktemp("undisturbed"), only=THREE)
    link = Interrupted(direct_link(folders), 0, kill)
    outcome = run_study(link, propose(folders))
    assert link.exchanges == IN_ALL
    return outcome.results, releases(folders)


@pytest.mark.parametrize("after", range(1, IN_ALL + 1))
def test_either_side_restarts_after_any_step_and_ends_in_the_same_release(
    folders, undisturbed, after
):
    link, checkpoints, proposal = direct_link(folders), OnDisk(), propose(folders)

    def restart_north():
        link.handlers["North"] = Site(folders["North"]).handle

    # North restarts, and the coordinator is killed as many steps into what follows.
    with pytest.raises(Killed):
        restarting = Interrupted(link, after, restart_north)
        run_study(
            Interrupted(restarting, min(2 * after, IN_ALL), kill), proposal, checkpoints=checkpoints
        )
    outcome = run_study(link, proposal, checkpoints=checkpoints)
    assert (outcome.results, releases(folders)) == undisturbed


def test_a_finished_round_is_not_asked_for_again(folders):
    proposal, checkpoints = stopped(folders)
    assert checkpoints.load().training.rounds_done == 2
    run_study(direct_link(folders), proposal, checkpoints=checkpoints)
    steps = [entry.disclosure.step for entry in Ledger(folders["North"].ledger).entries]
    assert (steps.count("moments"), steps.count("train")) == (1, 5)


def test_either_side_comes_back_from_an_older_backup(folders, undisturbed, tmp_path):
    propose(folders)
    backup = shutil.copytree(folders["North"].root, tmp_path / "backup")
    proposal, checkpoints = stopped(folders, IN_ROUND_3 + 1)
    del checkpoints.saved[-2:]
    folders["North"] = SiteFolder(backup)
    outcome = run_study(direct_link(folders), proposal, checkpoints=checkpoints)
    assert (outcome.results, releases(folders)) == undisturbed


def test_patients_added_in_mid_study_wait_for_the_next(folders, undisturbed, cohort):
    proposal, checkpoints = stopped(folders)
    more = read_table(cohort[0]).query("site in ['North', 'West']").assign(site="North")
    more.to_parquet(folders["North"].root / "cases.parquet")
    run_study(direct_link(folders), proposal, checkpoints=checkpoints)
    assert releases(folders) == undisturbed[1]


@pytest.mark.parametrize("change", ["head", "encoder", "features"])
def test_f4_resuming_with_something_else_is_refused_and_the_checkpoint_survives(
    folders, undisturbed, cohort, tmp_path, change
):
    proposal, checkpoints = stopped(folders)
    saved, north, other = list(checkpoints.saved), folders["North"], proposal
    settings = north.settings_file.read_text()
    if change == "head":
        other = propose(folders, model__head="mean").model_copy(update={"id": proposal.id})
    elif change == "encoder":
        set_settings(north, extraction__encoder="uni")
    else:
        features = shutil.copytree(cohort[1], tmp_path / "features")
        with h5py.File(features / "synthetic-1-0001-s1.h5", "r+") as file:
            file["features"][0, 0] += 1
        set_settings(north, features=str(features))
    with pytest.raises(SitecalError, match=r"other settings|no longer has the data"):
        run_study(direct_link(folders), other, checkpoints=checkpoints)
    assert checkpoints.saved == saved

    north.settings_file.write_text(settings)
    run_study(direct_link(folders), proposal, checkpoints=checkpoints)
    assert releases(folders) == undisturbed[1]


def test_going_on_without_a_site_takes_approval_and_consent(folders):
    for folder in folders.values():
        set_settings(folder, policy__allow_changed_cohort=False)
    proposal, checkpoints = stopped(folders)
    del folders["East"]
    fewer = among(proposal, folders)

    def faults():
        with pytest.raises(SitesFailed) as failure:
            run_study(direct_link(folders), fewer, checkpoints=checkpoints)
        return set(failure.value.faults.values())

    assert faults() == {Fault.UNAPPROVED}
    approve(folders, fewer)
    assert faults() == {Fault.REPEATED_SUM}
    approve(folders, fewer, allow_changed_cohort=True)
    results = run_study(direct_link(folders), fewer, checkpoints=checkpoints).results
    assert [site.name for site in results.summaries] == ["North", "South"]
    assert results.training.rounds[-1].tuning < results.training.rounds[0].tuning


def test_a_late_site_calibrates_without_joining_a_sum(cohort, tmp_path):
    folders = site_folders(cohort, tmp_path, only=THREE)
    late = {"North": folders.pop("North")}
    proposal = propose(folders)
    finished = run_study(direct_link(folders), proposal).checkpoint
    joining = among(proposal, late, joining=True)
    approve(late, joining)
    summary = admit_site(direct_link(late), joining, finished)
    assert (summary.role, summary.guaranteed) == ("calibrate", True)
    splits = read_table(late["North"].root / "splits.csv")["split"].value_counts()
    assert set(splits.index) == {"tune", "calibrate", "test"}
    assert 0.2 < splits["tune"] / (splits["tune"] + splits["calibrate"]) < 0.4
    assert MASKED not in {e.disclosure.form for e in Ledger(late["North"].ledger).entries}

    # A site that trained the model cannot be made to calibrate on its training patients.
    member = {"South": folders["South"]}
    before = (member["South"].root / "splits.csv").read_bytes()
    approve(member, again := among(proposal, member, joining=True))
    forgetful = finished.statistics.model_copy(update={"sites": ("East",)})
    admit_site(direct_link(member), again, finished.model_copy(update={"statistics": forgetful}))
    assert (member["South"].root / "splits.csv").read_bytes() == before


def test_a_checkpoint_from_before_a_setting_existed_is_still_the_studys(folders):
    proposal = propose(folders)
    work = json.loads(proposal.work)
    del work["study"]["training"]["weight_decay"]
    assert proposal.continues(json.dumps(work))
    work["study"]["training"]["weight_decay"] = 0.5
    assert not proposal.continues(json.dumps(work))
