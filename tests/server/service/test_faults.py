"""Faults at a site or at the coordinator, with real sites over the real transport."""

import errno
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event

from sitecal_client.enrolment.renewal import renew_keys
from sitecal_client.stages import train
from sitecal_server.folder import CoordinatorFolder
from sitecal_server.service import actions
from sitecal_server.service.attempt import PAUSED
from sitecal_server.service.backup import back_up
from sitecal_server.service.outcomes import results_of
from sitecal_server.service.status import status
from sitecal_server.store.queue import entries_of
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.proposal import Approval
from tests.server.link.loopback import until
from tests.server.service.hospitals import BRISK, THREE
from tests.small_study import set_settings

EAGER = replace(BRISK, first_retry_s=0.1)


def held_in_round(hospitals, number, pace=BRISK):
    arrived = hospitals.hold("North", "train", nth=number)
    proposal = hospitals.submit()
    hospitals.start(pace)
    hospitals.connect()
    assert arrived.wait(60)
    return proposal


def entry(hospitals, proposal):
    with hospitals.coordinator.store.reading() as session:
        return entries_of(session, proposal.id)[0]


def test_a_sites_full_disk_stops_a_study_and_it_goes_on_by_itself(three, undisturbed, monkeypatch):
    save_round = train.save_round

    def save_unless_full(study, number, update):
        if number == 3 and study.root.is_relative_to(three.sites["South"].root):
            raise OSError(errno.ENOSPC, "No space left on device")
        save_round(study, number, update)

    monkeypatch.setattr(train, "save_round", save_unless_full)
    proposal = three.submit()
    three.start(EAGER)
    three.connect()
    view = three.reaches(proposal, "stopped")
    assert "'South' has a full disk" in view.stop.cause
    assert (view.rounds_done, [holdup.site for holdup in view.waiting_for]) == (2, ["South"])
    until(lambda: entry(three, proposal).failures >= 2)

    monkeypatch.undo()
    three.reaches(proposal, "finished")
    assert results_of(three.coordinator, proposal.id) == undisturbed.results
    assert three.asked["East"].count("moments") == 1


def test_a_stopped_study_backs_off_blocks_nothing_and_resumes_when_told(three, undisturbed):
    settings = three.sites["North"].settings_file.read_text()
    set_settings(three.sites["North"], features="nowhere")
    for name in ("East", "South"):
        set_settings(
            three.sites[name], policy__smallest_cohort=2, policy__allow_changed_cohort=True
        )
    first = three.submit()
    three.start()
    three.connect()
    three.reaches(first, "stopped")
    three.reaches(three.submit(["East", "South"], training__rounds=1), "finished")
    view = three.view(first)
    assert view.state == "stopped"
    assert "'North' cannot use its settings, case table or features" in view.stop.cause
    assert f"resume {first.id}" in view.stop.cure
    assert view.stop.retry_at > datetime.now(UTC) + timedelta(minutes=5)
    assert three.asked["North"].count("check") == 1

    three.sites["North"].settings_file.write_text(settings)
    for name in ("East", "South"):  # or theirs would make this a later study, which is reweighted
        shutil.rmtree(three.sites[name].sums)
    actions.resume(three.coordinator, first.id, actor="bob")
    three.reaches(first, "finished")
    assert results_of(three.coordinator, first.id) == undisturbed.results


def test_a_fault_after_the_last_checkpoint_backs_off_too(three):
    arrived = three.hold("North", "calibrate")
    proposal = three.submit(training__rounds=1)
    three.start(EAGER)
    three.connect()
    assert arrived.wait(60)
    three.sites["North"].releases.write_text("a file where a folder should be")
    three.release()
    until(lambda: entry(three, proposal).failures >= 3)


def test_a_site_that_withdraws_its_approval_is_sent_offers_only(three, undisturbed):
    proposal = held_in_round(three, 2, EAGER)
    three.approve(proposal, "North", decision=Approval.DECLINED)
    three.release()
    assert "has not approved" in three.waits_for(proposal, North="declined").stop.cause
    until(lambda: three.asked["North"][-6:] == ["offer"] * 6)
    assert three.asked["North"].count("check") == 1

    three.approve(proposal, "North")
    three.reaches(proposal, "finished")
    assert results_of(three.coordinator, proposal.id) == undisturbed.results


def test_a_site_that_cannot_take_an_offer_is_named_and_not_pestered(three):
    three.sites["East"].proposals.write_text("a file where a folder should be")
    proposal = three.submit(approved=False)
    three.start()
    three.connect()
    three.waits_for(proposal, East="fault", North="pending", South="pending")
    until(lambda: three.asked["North"].count("offer") > 8)
    assert three.asked["East"] == ["offer"]


def test_a_renewed_identity_needs_approval_again_and_loses_nothing(three, undisturbed):
    proposal = held_in_round(three, 3)
    three.waits_for(proposal, North="working")
    three.disconnect("East")
    renew_keys(three.sites["East"])
    three.reaches(proposal, "waiting")
    three.release()
    three.connect("East")
    view = three.waits_for(proposal, East="pending", North="pending", South="pending")
    assert view.fingerprint == three.coordinator.registry.roster().fingerprint
    assert view.fingerprint != proposal.roster.fingerprint

    three.approve(entry(three, proposal).proposal)
    three.reaches(proposal, "finished")
    assert results_of(three.coordinator, proposal.id) == undisturbed.results
    assert three.asked["South"].count("moments") == 1


def test_a_site_revoked_in_mid_round_is_named_and_never_dropped(three):
    proposal = held_in_round(three, 2)
    three.coordinator.registry.revoke("North")
    view = three.reaches(proposal, "stopped")
    assert (view.stop.cause, view.stop.retry_at) == ("'North' was revoked.", None)
    assert f"exclude {proposal.id}" in view.stop.cure
    assert [(holdup.site, holdup.reason) for holdup in view.waiting_for] == [("North", "gone")]
    assert (list(view.approvals), view.rounds_done) == (THREE, 1)


def test_a_restarted_service_waits_for_an_absent_site_and_names_it(three, undisturbed):
    proposal = held_in_round(three, 3)
    three.stop()
    three.release()
    three.disconnect("North")
    now = status(three.coordinator)
    assert not now.service_running
    assert not any(site.online for site in now.sites)
    assert "not running" in now.studies[0].held_by

    three.start()
    view = three.waits_for(proposal, North="offline")
    assert (view.state, view.training_seconds_left) == ("running", None)
    assert view.waiting_for[0].since is not None
    three.connect("North")
    three.reaches(proposal, "finished")
    assert results_of(three.coordinator, proposal.id) == undisturbed.results
    assert three.asked["East"].count("moments") == 1


def test_the_coordinators_full_disk_pauses_a_study_and_repeats_no_sum(three, undisturbed):
    arrived = three.hold("North", "moments")
    proposal = three.submit()
    three.start()
    three.connect()
    assert arrived.wait(60)
    pages = [1]  # SQLite raises it to the file's present size, and then reports a full disk

    @event.listens_for(three.service.coordinator.store.engine, "checkout")
    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count={pages[0]}")

    three.release()
    three.reaches(proposal, lambda view: view.stage == PAUSED)
    assert not three.service.healthy()
    pages[0] = 10**9
    three.reaches(proposal, "finished")
    assert three.service.healthy()
    assert results_of(three.coordinator, proposal.id) == undisturbed.results
    assert (three.asked["East"].count("check"), three.asked["East"].count("train")) == (1, 4)


def test_no_site_is_blamed_for_the_coordinators_full_disk(three, monkeypatch):
    proposal = held_in_round(three, 2)
    three.waits_for(proposal, North="working")
    full = shutil.disk_usage(three.folder.root)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    now = status(three.coordinator)
    [view] = now.studies
    assert (view.waiting_for, view.training_seconds_left) == ((), None)
    assert "coordinator's disk" in view.held_by
    assert "0 MB free" in now.warnings[-1]


def test_a_coordinator_comes_back_from_a_backup_made_in_mid_study(three, undisturbed, tmp_path):
    proposal = held_in_round(three, 2)
    backup = tmp_path / "backup"
    back_up(three.coordinator, backup, actor="bob")
    three.release()
    three.reaches(proposal, "finished")
    releases = three.releases()
    three.stop()
    secrets = [p.relative_to(three.folder.root) for p in three.folder.root.rglob("*")]
    secrets = [p for p in secrets if p.suffix == ".sqlite" or p.parent.name == "tls"]
    for path in (*secrets, "."):
        assert (backup / path).stat().st_mode == (three.folder.root / path).stat().st_mode
    shutil.rmtree(three.folder.root)

    three.move_to(CoordinatorFolder(backup))
    assert three.view(proposal).rounds_done == 1
    three.start()
    three.reaches(proposal, "finished")
    assert results_of(three.coordinator, proposal.id) == undisturbed.results
    assert three.releases() == releases
    for place in (backup, backup / "inside"):
        with pytest.raises(SitecalError, match="Name a new folder, outside"):
            back_up(three.coordinator, place, actor="bob")


def test_two_sites_that_need_three_are_told_the_cure_that_works(three):
    proposal = three.submit(["East", "North"])
    three.start()
    three.connect()
    stop = three.reaches(proposal, "stopped").stop
    assert "need 3 sites" in stop.cause
    assert f"cancel {proposal.id}" in stop.cure and "exclude" not in stop.cure
