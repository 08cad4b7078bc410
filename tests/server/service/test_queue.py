"""The queue and the operator's decisions, with real sites over the real transport."""

from dataclasses import replace

import pytest

from sitecal_client.approvals import Approvals
from sitecal_server.service import actions
from sitecal_server.service.outcomes import results_of
from sitecal_server.service.status import status
from sitecal_server.store.queue import to_withdraw
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.proposal import Approval
from tests.server.link.loopback import until
from tests.server.service.hospitals import BRISK, THREE


def test_f1_a_study_waits_for_its_largest_site_and_says_so(three, undisturbed):
    proposal = three.submit(approved=False)
    three.start()
    three.connect("East", "South")
    three.waits_for(proposal, East="pending", North="offline", South="pending")
    three.approve(proposal, "East")
    three.approve(proposal, "South", decision=Approval.DECLINED)
    three.waits_for(proposal, North="offline", South="declined")
    three.approve(proposal)
    assert three.waits_for(proposal, North="offline").state == "waiting"
    assert set(three.asked["East"]) == {"offer"}

    three.connect("North")
    view = three.reaches(proposal, "finished")
    assert results_of(three.coordinator, proposal.id) == undisturbed.results
    assert view.curve == undisturbed.results.training.rounds
    assert three.events() == [("ann", "submit"), ("(service)", "start"), ("(service)", "finish")]
    assert all(s.online and s.version and s.last_seen for s in status(three.coordinator).sites)


def test_a_study_that_awaits_approval_blocks_none_and_floods_no_ledger(three):
    first, second = three.submit(approved=False), three.submit(training__rounds=1)
    three.start()
    three.connect()
    three.reaches(second, "finished")
    until(lambda: three.asked["East"].count("offer") > 8)
    assert three.view(first).state == "waiting"
    assert [d.step for d in three.ledger("East") if d.study_id == first.id] == ["offer"]


def test_a_cancelled_study_stops_awaiting_a_decision_at_a_site_even_one_that_was_away(three):
    def pending(name):
        return [offered.proposal.id for offered in Approvals(three.sites[name]).pending()]

    def untold():
        with three.coordinator.store.reading() as session:
            return to_withdraw(session)

    first, second = three.submit(approved=False), three.submit(approved=False)
    three.start(replace(BRISK, answer_s=2, first_retry_s=0.1))
    three.connect()
    for proposal in (first, second):
        three.waits_for(proposal, East="pending", North="pending", South="pending")
    three.disconnect("North")
    actions.cancel(three.coordinator, first.id, actor="bob")
    until(lambda: pending("East") == [second.id])
    assert first.id in pending("North")
    three.connect("North")
    until(lambda: pending("North") == [second.id])
    until(lambda: not untold())

    actions.resume(three.coordinator, first.id, actor="bob")
    until(lambda: first.id in pending("East"))


def test_a_site_that_hangs_on_an_offer_holds_up_no_other(four):
    four.hold("West", "offer")
    with_west, without = four.submit(), four.submit(THREE, training__rounds=1)
    four.start(replace(BRISK, answer_s=2))
    four.connect("West")
    until(lambda: four.asked["West"])
    four.connect(*THREE)
    four.reaches(without, "finished")
    view = four.waits_for(with_west, West="fault")
    assert "did not answer" in view.waiting_for[0].why


def test_a_study_is_cancelled_while_it_waits_and_can_be_taken_up_again(four, undisturbed):
    arrived = four.hold("North", "train", nth=3)
    first = four.submit(THREE)
    four.start()
    four.connect()
    assert arrived.wait(60)
    second = four.submit(["East", "South", "West"], approved=False)
    view = four.waits_for(first, North="working")
    assert (view.state, view.stage, view.rounds_done) == ("running", "Training, round 3 of 4", 2)
    assert view.curve == undisturbed.results.training.rounds[:1]
    assert view.training_seconds_left > 0
    assert first.id in four.view(second).held_by
    assert four.asked["West"] == []  # an offer would have ended a site's part in the study

    actions.cancel(four.coordinator, first.id, actor="bob")
    four.waits_for(second, East="pending", South="pending", West="pending")
    assert four.view(first).state == "cancelled"

    four.release()
    actions.resume(four.coordinator, first.id, actor="bob")
    four.reaches(first, "finished")
    assert results_of(four.coordinator, first.id) == undisturbed.results
    assert four.asked["East"].count("moments") == 1


def test_a_site_is_excluded_while_the_study_waits_for_it(three):
    three.set_everywhere(policy__smallest_cohort=2)
    arrived = three.hold("East", "train", nth=3)
    proposal = three.submit()
    three.start()
    three.connect()
    assert arrived.wait(60)
    three.waits_for(proposal, East="working")

    fewer = actions.exclude(three.coordinator, proposal.id, "east", actor="bob")
    view = three.waits_for(proposal, North="pending", South="pending")
    assert view.fingerprint == fewer.roster.fingerprint != proposal.roster.fingerprint
    assert view.rounds_done == 2
    three.approve(fewer)
    assert "nearly identical sum" in three.reaches(proposal, "stopped").stop.cause

    three.approve(fewer, allow_changed_cohort=True)
    actions.resume(three.coordinator, proposal.id, actor="bob")
    three.reaches(proposal, "finished")
    results = results_of(three.coordinator, proposal.id)
    assert [summary.name for summary in results.summaries] == ["North", "South"]
    assert three.asked["North"].count("moments") == 1


def test_a_late_hospital_joins_a_finished_study(four, undisturbed):
    proposal = four.submit(THREE)
    with pytest.raises(SitecalError, match="is waiting, so no site can join"):
        actions.admit(four.coordinator, proposal.id, "West", actor="bob")
    four.start()
    four.connect()
    four.reaches(proposal, "finished")
    asked = {name: list(four.asked[name]) for name in THREE}

    actions.admit(four.coordinator, proposal.id, "West", actor="bob")
    actions.cancel(four.coordinator, proposal.id, actor="bob")
    joining = actions.admit(four.coordinator, proposal.id, "west", actor="bob")
    four.reaches(proposal, lambda view: view.admissions[1].approvals == {"West": "pending"})
    four.approve(joining)
    view = four.reaches(proposal, lambda view: view.admissions[1].state == "finished")
    assert (view.state, view.admissions[0].state) == ("finished", "cancelled")

    results = results_of(four.coordinator, proposal.id)
    assert [summary.name for summary in results.summaries] == [*THREE, "West"]
    assert results.model_copy(update={"summaries": results.summaries[:3]}) == undisturbed.results
    assert four.releases(["West"])
    assert {name: four.asked[name] for name in THREE} == asked
    for site in ("West", "North"):
        with pytest.raises(SitecalError, match="already in study"):
            actions.admit(four.coordinator, proposal.id, site, actor="bob")
