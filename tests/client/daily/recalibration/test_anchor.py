from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from sitecal_client.adaptation.causal import adapt as causal
from sitecal_client.daily.drift import drift_chart
from sitecal_client.daily.recalibration.anchor import far_move
from sitecal_client.daily.releases import release_summary
from sitecal_client.daily.status import standing
from sitecal_client.release.manifest import CERTIFICATE
from tests.client.adaptation.world import NEW_STYLE
from tests.client.daily.clinic import Clinic, study_with_clinic
from tests.client.worklist.scenes import worklist

SCANNER = 2 * NEW_STYLE


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return study_with_clinic(tmp_path_factory.mktemp("styled"), SCANNER, "auto")


@pytest.fixture
def clinic(site, tmp_path):
    return Clinic(site, tmp_path, SCANNER)


@pytest.fixture
def adapted(clinic):
    clinic.arrive(96)
    assert "mode is now online" in clinic.site("recalibrate", "--adapt", "--mode", "online")
    return clinic


@pytest.fixture
def mislead(monkeypatch):
    """From then on adapters favour the rare class by `push()`, and the guard's estimate is 96%."""

    def start(push):
        def method(sample, settings):
            fitted = causal(sample, settings)
            return replace(fitted, bias=fitted.bias + np.array([0, push()]))

        monkeypatch.setattr("sitecal_client.adaptation.causal.adapt", method)
        monkeypatch.setattr("sitecal_client.adaptation.site.chance_of_gain", lambda *_: 0.96)

    return start


def test_an_adapter_that_calls_everyone_one_class_replaces_no_good_one(adapted, mislead):
    good = adapted.release.name
    mislead(lambda: 30)
    adapted.arrive(32)
    assert adapted.release.name == good
    for command in ("status", "adaptation"):
        said = adapted.site(command)
        assert "would change the likeliest label of" in said
        assert "only then run `sitecal site recalibrate --adapt --labelled 10`" in said
    assert adapted.site("recalibrate", "--adapt", fails=True).startswith("The guard kept")
    assert adapted.release.name == good


def test_small_steps_cannot_add_up(adapted, mislead, monkeypatch):
    pushes, moves = count(), []
    mislead(lambda: next(pushes))
    monkeypatch.setattr(
        "sitecal_client.daily.recalibration.readapting.far_move",
        lambda *given: moves.append(far_move(*given)) or moves[-1],
    )
    for _ in range(12):
        moves.clear()
        adapted.arrive(32)
        if any(moves):
            break
        adapted.site("recalibrate", "--alpha", 0.05 + len(adapted.truth) / 1e5)  # keeps the anchor
    from_release_in_use, from_anchor = moves
    assert from_anchor
    assert not from_release_in_use


def test_an_update_leaves_the_first_large_move_to_the_operator(clinic):
    clinic.site("recalibrate", "--mode", "online")
    clinic.arrive(96)
    assert not clinic.release.pipeline.adapter
    assert "To adapt, run `sitecal site recalibrate --adapt`" in clinic.site("status")
    clinic.site("recalibrate", "--adapt")
    assert "It made release" in clinic.site("status")
    certificate = (clinic.folder.releases / clinic.release.name / CERTIFICATE).read_text()
    for words in ("overall accuracy", "no guarantee", "of the 96 cases", "class_mix = false"):
        assert words in " ".join(certificate.split())


def test_a_bad_first_adapter_fails_its_trial_and_its_judges_do_not_calibrate(clinic, mislead):
    clinic.arrive(96)
    everyone = clinic.calibrated_on()
    mislead(lambda: 30)
    assert "did worse on the 20 diagnosed patients" in clinic.site("recalibrate", "--adapt")
    assert not clinic.release.pipeline.adapter
    assert len(everyone - clinic.calibrated_on()) == 20


def test_a_good_first_adapter_passes_its_trial_and_its_judges_never_calibrate(clinic):
    names, everyone = clinic.arrive(96), clinic.calibrated_on()
    assert "and tried on 20 more" in clinic.site("recalibrate", "--adapt")
    judges = clinic.adapted_on() - set(names)
    clinic.site("recalibrate", "--alpha", 0.1)
    assert len(judges) == 20
    assert clinic.calibrated_on() == everyone - judges


def test_a_first_adapter_may_not_give_up_the_rare_class(clinic, mislead):
    """It would be right more often than the release in use, which calls most patients B."""
    clinic.arrive(96)
    mislead(lambda: -30)
    assert "did worse" in clinic.site("recalibrate", "--adapt")


def test_a_large_first_move_waits_until_patients_can_be_spared_to_try_it(clinic):
    clinic.arrive(96)
    everyone = clinic.calibrated_on()
    assert "a trial takes 10" in clinic.site("recalibrate", "--adapt", "--alpha", 0.005)
    assert not clinic.release.pipeline.adapter
    assert clinic.calibrated_on() == everyone


def test_a_bad_adapter_is_warned_of_and_labels_replace_it(clinic, mislead):
    clinic.arrive(96)
    clinic.site("recalibrate", "--adapt")
    mislead(lambda: 30)
    with pytest.MonkeyPatch.context() as unbound:
        unbound.setattr("sitecal_client.daily.recalibration.readapting.far_move", lambda *_: None)
        assert "Referrals rose" in clinic.site("recalibrate", "--adapt")
    for command in ("status", "releases", "adaptation"):
        said = clinic.site(command)
        assert "The release before it referred" in said
        assert "Referrals rose" in said
    clinic.diagnose(clinic.arrive(30), consecutive=True)
    with worklist(clinic.folder) as pages:
        assert pages.program().get("/adaptation").json()["events"]["releases"] == [97]
        assert "Referrals rose" in pages.person().get("/adaptation").text
    bad = clinic.release.manifest.model
    mislead(lambda: 0)
    assert "To let diagnosed patients help" in clinic.site("recalibrate", "--adapt")
    assert clinic.release.manifest.model == bad
    clinic.site("recalibrate", "--adapt", "--labelled", 10)
    assert clinic.release.manifest.model != bad
    assert not release_summary(clinic.store).warning


def test_a_rare_class_may_not_vanish_within_the_share():
    before = np.eye(2)[[0] * 90 + [1] * 10]
    assert not far_move(before, np.eye(2)[[0] * 95 + [1] * 5], "AB")
    assert "call 4 of its patients B" in far_move(before, np.eye(2)[[0] * 96 + [1] * 4], "AB")


def test_returning_to_a_release_keeps_the_evidence_of_drift(site, clinic, tmp_path):
    (tmp_path / "twin").mkdir()
    first, twin = clinic.release.name, Clinic(site, tmp_path / "twin", SCANNER)
    for own in (clinic, twin):
        own.arrive(30)
    clinic.site("recalibrate", "--adapt", "--alpha", 0.1)
    second = clinic.release.name
    for own in (clinic, twin):
        own.arrive(40)
    for name, monitored in ((first, 70), (second, 40), (first, 70)):
        clinic.site("releases", "--use", name)
        assert standing(clinic.store).monitored == monitored
    caught_up, unbroken = (
        [p.statistic for p in drift_chart(c.store, first)] for c in (clinic, twin)
    )
    assert caught_up == pytest.approx(unbroken)
