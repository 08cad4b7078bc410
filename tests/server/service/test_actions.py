"""Decisions and their refusals, with no service running."""

import json

import pytest

from sitecal_server.asking import SitesFailed
from sitecal_server.service import actions, outcomes
from sitecal_server.service.pace import Pace
from sitecal_server.service.status import audit_log, status
from sitecal_server.service.stops import stop_after
from sitecal_server.store.checkpoints import load_checkpoint, save_checkpoint
from sitecal_server.store.queue import Superseded, entries_of, unchanged
from sitecal_server.store.records import State
from sitecal_server.store.tables import Entry, StudyResults
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.faults import Fault


def finished(hospitals, outcome):
    proposal = hospitals.submit(approved=False)
    with hospitals.coordinator.store.writing() as session:
        save_checkpoint(session, proposal.id, outcome.checkpoint, replacing=None)
        session.add(StudyResults(study_id=proposal.id, results=outcome.results))
        entries_of(session, proposal.id)[0].move_to(State.FINISHED)
    return proposal


def test_a_name_passes_over_cancelled_studies_and_the_export_holds_the_id(
    three, undisturbed, tmp_path
):
    coordinator, cancelled = three.coordinator, three.submit(approved=False)
    actions.cancel(coordinator, cancelled.id, actor="bob")
    done, name = finished(three, undisturbed), cancelled.study.name
    outcomes.export(coordinator, name, tmp_path / "out", actor="bob")
    assert json.loads((tmp_path / "out/results.json").read_bytes())["study_id"] == done.id
    assert f"Study {done.id}" in (tmp_path / "out/report.html").read_text()
    for action in (actions.delete, actions.resume):
        with pytest.raises(
            SitecalError, match=f"(?s){done.id}  finished.*{cancelled.id}  cancelled"
        ):
            action(coordinator, name, actor="bob")


def test_a_refused_decision_names_its_cause_and_changes_nothing(three, tmp_path):
    coordinator = three.coordinator
    one = three.submit(["north"], approved=False, name="Twin")
    three.submit(approved=False, name="twin")
    before = status(coordinator).studies, audit_log(coordinator)
    for action, arguments, cause in [
        (actions.cancel, ["nothing"], f"(?s)no study 'nothing'.*{one.id}"),
        (actions.cancel, ["Twin"], f"(?s)Several studies.*{one.id}  waiting, submitted 20"),
        (actions.resume, [one.id], "is waiting, so there is nothing to resume"),
        (actions.exclude, [one.id, "East"], "'East' is not in study.*'North'"),
        (actions.exclude, [one.id, "North"], "only site"),
        (actions.admit, [one.id, "Mars"], "No site has joined as 'Mars'"),
        (actions.delete, [one.id], "Cancel that first"),
        (outcomes.export, [one.id, tmp_path / "out"], "has no results yet"),
    ]:
        with pytest.raises(SitecalError, match=cause):
            action(coordinator, *arguments, actor="bob")
    with pytest.raises(SitecalError, match="seed"):
        actions.submit(coordinator, one.study, seed=-1, actor="bob")
    assert (status(coordinator).studies, audit_log(coordinator)) == before
    assert not (tmp_path / "out").exists()


def test_work_begun_before_a_decision_cannot_overwrite_it(three):
    proposal = three.submit(approved=False, name="Kidney")
    with three.coordinator.store.reading() as session:
        [in_hand] = entries_of(session, proposal.id)
    actions.cancel(three.coordinator, "kidney", actor="bob")
    actions.resume(three.coordinator, proposal.id.upper(), actor="cat")
    with pytest.raises(Superseded), three.coordinator.store.writing() as session:
        unchanged(session, in_hand)
    assert three.events() == [("ann", "submit"), ("bob", "cancel"), ("cat", "resume")]


def test_an_export_overwrites_nothing_and_leaves_no_part_of_itself(three, undisturbed, tmp_path):
    proposal, out = finished(three, undisturbed), tmp_path / "out"
    out.mkdir()
    (out / "report.html").write_text("mine")
    with pytest.raises(SitecalError, match="overwrites no results"):
        outcomes.export(three.coordinator, proposal.id, out, actor="bob")
    assert {path.name: path.read_text() for path in out.iterdir()} == {"report.html": "mine"}


def test_deleting_a_study_leaves_none_of_its_weights_on_disk(three, undisturbed):
    weights = undisturbed.checkpoint.training.model_dump(mode="json")["kept_weights"]
    sample = weights[1000:1064].encode()

    def on_disk():
        return any(sample in path.read_bytes() for path in three.folder.root.glob("studies.*"))

    proposal = finished(three, undisturbed)
    assert on_disk()
    actions.delete(three.coordinator, proposal.id, actor="bob")
    assert not on_disk()
    assert status(three.coordinator).studies == ()
    assert three.events() == [("ann", "submit"), ("bob", "delete")]
    with three.coordinator.store.reading() as session:
        assert load_checkpoint(session, proposal.id) is None


def test_only_what_someone_can_mend_is_tried_again(three):
    proposal = three.submit(approved=False)
    entry = Entry(study_id=proposal.id, proposal=proposal, failures=0)

    def retried(error):
        return stop_after(error, entry, Pace()).retry_at is not None

    assert [f for f in Fault if not retried(SitesFailed("train", {"East": f}))] == ["not-finite"]
    assert retried(SitecalError("Their policies need 3 sites in a sum."))
    assert not retried(ZeroDivisionError())


def test_retries_slow_down_to_six_a_day():
    pauses = [Pace().retry_s(failures) for failures in (1, 2, 3, 10, 10_000)]
    assert pauses == [30, 60, 120, 4 * 3600, 4 * 3600]
