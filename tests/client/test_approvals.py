"""A site takes part only in what its policy or its operator approved."""

import errno
import os
from unittest import mock

import pytest
from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal_client.approvals import MOST_PENDING, Approvals
from sitecal_client.ledger import Disclosure, Ledger
from sitecal_client.preview import preview
from sitecal_server.asking import Job, SitesFailed
from sitecal_server.federation import Federation
from sitecal_server.rounds.study import run_study
from sitecal_shared.actor import actor
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.roster import Roster
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.statistics import Moments
from sitecal_shared.protocol.steps import Offer
from tests.races import just_before_reading
from tests.small_study import direct_link, propose, quick_study, set_settings, site_folders


@pytest.fixture
def folders(cohort, tmp_path):
    return site_folders(cohort, tmp_path, only=["East", "North", "South"])


@pytest.fixture
def unseen(folders):
    return propose(folders).model_copy(update={"id": "ab" * 6})


def site_command(folder, *arguments):
    arguments = ["site", *map(str, arguments), "--dir", str(folder.root)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def standing(folders, proposal):
    return Job(direct_link(folders)).tell(Offer(proposal=proposal), ["North"])["North"].approval


def faults(action):
    with pytest.raises(SitesFailed) as failure:
        action()
    return failure.value.faults


def test_an_unapproved_study_reads_no_case(folders, unseen):
    refused = faults(lambda: run_study(direct_link(folders), unseen))
    assert refused == dict.fromkeys(folders, Fault.UNAPPROVED)
    assert not any(folder.bags.exists() or folder.studies() for folder in folders.values())


def test_approval_takes_the_rosters_fingerprint(folders, unseen):
    north, fingerprint = folders["North"], unseen.roster.fingerprint
    assert standing(folders, unseen) == "pending"
    assert f"{unseen.id} " in site_command(north, "approve")
    assert fingerprint in site_command(north, "approve", unseen.id)
    with pytest.raises(SitecalError, match="not this roster's fingerprint"):
        site_command(north, "approve", unseen.id, "--fingerprint", "0" * 40)
    assert standing(folders, unseen) == "pending"
    site_command(north, "approve", unseen.id, "--fingerprint", fingerprint.replace(" ", "-"))
    assert standing(folders, unseen) == "approved"
    assert f"Decided: by {actor()}" in site_command(north, "ledger")


def test_a_name_that_two_pending_offers_share_is_refused(folders, unseen):
    for proposal in (unseen, unseen.model_copy(update={"id": "cd" * 6})):
        standing(folders, proposal)
    north = folders["North"]
    with pytest.raises(SitecalError, match=rf"(?s)2 studies.*{unseen.id}  offered 20.*{'cd' * 6}"):
        site_command(north, "approve", unseen.study.name)
    assert site_command(north, "status").count("awaits approval") == 2


def test_consent_is_explained_kept_in_the_printed_command_and_shown(folders, unseen):
    def approve(*arguments):
        return " ".join(site_command(folders["North"], "approve", *arguments).split())

    standing(folders, unseen)
    flag, digits = "--allow-changed-cohort", ("--fingerprint", unseen.roster.fingerprint)
    shown = approve(unseen.id)
    assert "true diagnosis at least 90% of the time" in shown
    assert "Dice" not in shown and "for masks" not in shown
    approve(unseen.id, *digits)
    assert "already approved" in approve(unseen.id) and "consent" not in approve()
    shown = approve(unseen.id, flag)
    assert "those patients' diagnoses" in shown and "To add your consent" in shown
    assert shown.endswith(f'"DIGITS" {flag}')
    assert "with consent to changed sums" in approve(unseen.id, flag, *digits)
    assert approve().count("with consent to changed sums") == 1


def test_a_changed_study_seed_or_roster_needs_approval_again(folders):
    approved = propose(folders)
    assert standing(folders, approved) == "approved"
    identities = approved.roster.identities
    for change in (
        {"study": quick_study(calibration__alpha=0.2)},
        {"seed": 1},
        {"joining": True},
        {"roster": Roster(identities={**identities, "East": "ab" * 32})},
        {"roster": Roster(identities={**identities, "Stranger": "ab" * 32})},
    ):
        assert standing(folders, approved.model_copy(update=change)) == "pending"
    assert len(Approvals(folders["North"]).pending()) == 1


def test_a_study_named_after_anothers_code_does_not_take_its_approval(folders, unseen):
    approvals, settings = Approvals(folders["North"]), folders["North"].settings()
    code = approvals.receive(unseen, settings).code
    impostor = unseen.model_copy(update={"id": "cd" * 6, "study": quick_study(name=code)})
    approvals.receive(impostor, settings)
    assert approvals.find(code).proposal == unseen


def test_a_roster_with_another_key_under_this_sites_name_is_refused(folders, unseen):
    roster = Roster(identities={**unseen.roster.identities, "North": "ab" * 32})
    forged = unseen.model_copy(update={"roster": roster})
    assert faults(lambda: standing(folders, forged)) == {"North": Fault.KEYS}


def test_a_policy_approves_only_the_roster_that_it_names(folders, unseen):
    set_settings(folders["North"], policy__approved_rosters=[unseen.roster.fingerprint])
    assert standing(folders, unseen) == "approved"
    fewer = Roster(identities={"North": unseen.roster.identities["North"]})
    assert standing(folders, unseen.model_copy(update={"roster": fewer})) == "pending"


def test_declining_stops_a_running_study_whatever_the_policy(folders):
    proposal = propose(folders)
    set_settings(folders["North"], policy__approved_rosters=[proposal.roster.fingerprint])
    federation = Federation(direct_link(folders), proposal)
    site_command(folders["North"], "approve", proposal.id, "--decline")
    assert faults(lambda: federation.sum(Moments())) == {"North": Fault.UNAPPROVED}


def test_offers_flood_neither_the_folder_nor_the_ledger(folders, unseen):
    north, link = folders["North"], direct_link(folders)
    for _ in range(3):
        Job(link).tell(Offer(proposal=unseen), ["North"])
    assert len(Ledger(north.ledger).entries) == 1
    approvals, settings = Approvals(north), north.settings()
    for number in range(MOST_PENDING + 5):
        approvals.receive(unseen.model_copy(update={"id": f"{number:012}"}), settings)
    assert len(approvals.pending()) == MOST_PENDING


def test_an_offer_withdrawn_while_the_offers_are_read_is_left_out(folders, unseen, monkeypatch):
    north, other = folders["North"], unseen.model_copy(update={"id": "cd" * 6})
    for proposal in (unseen, other):
        standing(folders, proposal)

    def withdraw():
        Job(direct_link(folders)).tell(Offer(proposal=unseen, withdrawn=True), ["North"])

    just_before_reading(monkeypatch, Approvals(north).path(unseen), withdraw)
    listed = site_command(north, "approve")
    assert other.id in listed and unseen.id not in listed


def test_a_damaged_offer_is_not_taken_for_a_withdrawn_one(folders, unseen):
    standing(folders, unseen)
    Approvals(folders["North"]).path(unseen).write_text("{")
    with pytest.raises(SitecalError, match="Restore it from a backup"):
        site_command(folders["North"], "approve")


def test_the_preview_holds_all_that_the_ledger_later_does(folders):
    proposal, north = propose(folders), folders["North"]
    shown = preview(north, proposal)
    assert shown.changed_cohort is None
    run_study(direct_link(folders), proposal)
    sent = [entry.disclosure for entry in Ledger(north.ledger).entries]
    assert all(any(d.what in line for line in shown.summed) for d in sent if d.cohort)
    assert {d.what for d in sent if not d.cohort} <= set(shown.named)
    assert len({d.what for d in sent if d.cohort}) == len(shown.summed)
    assert preview(north, proposal).changed_cohort is None
    del folders["East"]
    assert "'East'" in preview(north, propose(folders)).changed_cohort


def test_the_policy_limits_named_figures_and_every_cell(folders):
    set_settings(folders["North"], policy__named_figures=["referred"])
    set_settings(folders["East"], policy__smallest_cell=60)
    results = run_study(direct_link(folders), propose(folders)).results
    east, north, south = ({k for k, v in site.figures if v} for site in results.summaries)
    assert (east, north) == (set(), {"referred"})
    assert "coverage" in south
    assert [row.labels for row in results.held_out.coverage_by_class] == [results.study.classes]
    assert results.test.accuracy is None


def test_a_full_disk_is_named_and_recorded_once_there_is_room(folders):
    link, proposal = direct_link(folders), propose(folders)
    with mock.patch.object(os, "fsync", side_effect=OSError(errno.ENOSPC, "No space")):
        assert set(faults(lambda: run_study(link, proposal)).values()) == {Fault.DISK}
    run_study(link, proposal)
    assert "full disk" in Ledger(folders["North"].ledger).entries[0].disclosure.what


@pytest.fixture
def north_with_ledger(folders):
    ledger = Ledger(folders["North"].ledger)
    for what in ("=one", "two", "two", "three"):
        ledger.append(Disclosure.of(b"bytes", what=what))
    return folders["North"]


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: lines[:-1],
        lambda lines: lines[1:],
        lambda lines: [],
        lambda lines: [lines[0], lines[2], lines[1], lines[3]],
        lambda lines: [lines[0].replace(b"one", b"1"), *lines[1:]],
        lambda lines: [*lines[:3], lines[3].replace(b"three", b"3")],
    ],
)
def test_verify_notices_any_change(north_with_ledger, change):
    assert "intact: 4 entries" in site_command(north_with_ledger, "ledger", "--verify")
    path = north_with_ledger.ledger
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(SitecalError, match="from a backup"):
        site_command(north_with_ledger, "ledger", "--verify")


def test_a_noted_head_shows_a_ledger_that_was_rewritten_whole(north_with_ledger):
    head = Ledger(north_with_ledger.ledger).head.sha256
    Ledger(north_with_ledger.ledger).append(Disclosure.of(b"", what="later"))
    assert "intact" in site_command(north_with_ledger, "ledger", "--verify", "--head", head)
    for path in north_with_ledger.root.glob("ledger.*"):
        path.unlink()
    with pytest.raises(SitecalError, match="never had that hash"):
        site_command(north_with_ledger, "ledger", "--verify", "--head", head)


def test_two_writers_and_a_torn_line_keep_one_chain(north_with_ledger):
    path = north_with_ledger.ledger
    first, second = Ledger(path), Ledger(path)
    first.append(Disclosure.of(b"", what="first"))
    path.write_bytes(path.read_bytes() + b'{"version":1,"ti')
    second.append(Disclosure.of(b"", what="second"))
    assert [e.disclosure.what for e in Ledger(path).entries[-2:]] == ["first", "second"]


def test_the_ledger_reads_as_words_and_exports_as_text(north_with_ledger, tmp_path):
    assert "Entry:   2 to 3" in site_command(north_with_ledger, "ledger")
    site_command(north_with_ledger, "ledger", "--out", tmp_path / "ledger.csv")
    assert ",'=one," in (tmp_path / "ledger.csv").read_text()
