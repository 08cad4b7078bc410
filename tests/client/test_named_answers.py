"""What a site says under its own name of its fairness and of drift."""

import threading
from datetime import UTC, datetime

import pytest
from sqlalchemy import insert

from sitecal_client.approvals import Approvals
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import alarms
from sitecal_client.daily.watcher import Watcher
from sitecal_client.ledger import Ledger
from sitecal_client.preview import preview
from sitecal_client.release.manifest import current_name
from sitecal_server.asking import Job, SitesFailed
from sitecal_server.rounds.study import run_study
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.protocol.steps import AskDrift, Calibrate, Offer
from tests.small_study import direct_link, propose, set_settings, site_folders


@pytest.fixture
def folders(cohort, tmp_path):
    return site_folders(cohort, tmp_path / "sites", only=["East", "North", "South"])


def said(folder, step):
    sent = (entry.disclosure for entry in Ledger(folder.ledger).entries)
    return [disclosure.content for disclosure in sent if disclosure.step == step]


def drift(folders, study_id):
    return Job(direct_link(folders)).tell(AskDrift(study_id=study_id), ["North"])["North"].status


def test_fairness_is_previewed_recorded_and_subject_to_the_policy(folders):
    set_settings(folders["East"], policy__named_figures=["coverage", "drift"])
    proposal = propose(folders)
    east, north, _ = run_study(direct_link(folders), proposal).results.summaries
    assert (east.fairness, east.withheld_by_policy) == (
        (),
        ("referred", "reported_error", "fairness"),
    )
    assert (len(north.fairness), north.withheld_by_policy) == (1, ())
    [recorded] = said(folders["North"], "calibrate")
    assert recorded["fairness"] == [north.fairness[0].model_dump()]
    shown = preview(folders["North"], proposal)
    assert {Calibrate.discloses, AskDrift.discloses} <= set(shown.named)
    assert shown.policy[-1].endswith("fairness, drift.")


def test_drift_is_one_word_and_only_a_change_is_recorded(folders, tmp_path):
    north, proposal, other = folders["North"], propose(folders), propose(folders, seed=1)
    run_study(direct_link(folders), proposal)
    watcher = Watcher(north, threading.Event(), threading.Lock())
    words = []

    def answers(word):
        words.append({"status": word})
        return drift(folders, proposal.id) == drift(folders, proposal.id) == word

    assert answers("not monitored")
    cases, features = tmp_path / "new.csv", tmp_path / "new"
    cases.write_text("patient,slide\nnew,new-slide\n")
    features.mkdir()
    set_settings(north, watch={"cases": str(cases), "features": str(features)})
    watcher.look()
    assert answers("no alarm")
    assert drift(folders, other.id) == "not monitored"  # another study's model is in use
    words.append({"status": "not monitored"})

    cases.unlink()
    watcher.look()
    assert answers("not monitored")
    with Store(north).writing() as connection:
        alarm = {"time": datetime.now(UTC), "release": current_name(north), "arrival": 40}
        connection.execute(insert(alarms), alarm)
    assert answers("alarm")
    set_settings(north, policy__named_figures=["coverage"])
    assert answers("withheld")
    assert said(north, "drift") == words


def test_an_alarm_changes_nothing_that_a_site_says_in_a_study(folders):
    north = folders["North"]
    run_study(direct_link(folders), propose(folders))
    with Store(north).writing() as connection:
        alarm = {"time": datetime.now(UTC), "release": current_name(north), "arrival": 40}
        connection.execute(insert(alarms), alarm)
    run_study(direct_link(folders), again := propose(folders))
    before, after = said(north, "calibrate")
    assert after == before and after["guaranteed"]
    assert drift(folders, again.id) == "alarm"


def test_drift_is_told_only_of_a_study_that_stands_approved(folders):
    north, proposal = folders["North"], propose(folders)
    unseen = proposal.model_copy(update={"id": "ab" * 6})
    with pytest.raises(SitesFailed) as failure:
        drift(folders, unseen.id)
    assert failure.value.faults == {"North": Fault.UNAPPROVED}
    Job(direct_link(folders)).tell(Offer(proposal=unseen), ["North"])
    assert drift(folders, unseen.id) == "withheld"
    assert drift(folders, proposal.id) == "not monitored"
    approvals = Approvals(north)
    approvals.decide(approvals.find(proposal.id), Approval.DECLINED, by="a test")
    assert drift(folders, proposal.id) == "withheld"
