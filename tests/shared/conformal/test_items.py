from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal.calibration import conformalize, leave_one_out
from sitecal_shared.conformal.federation import score_histograms
from sitecal_shared.conformal.gate import Gate
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, ItemScores
from sitecal_shared.conformal.tuning import Tuning, settle
from sitecal_shared.errors import SitecalError
from sitecal_shared.metrics.tables import Outcomes, tabulate
from tests.shared.conformal.synthetic import floors_from, make_study, multiclass, no_floors, scoring

MODES = [{"guarantee": mode} for mode in ("auto", "overall", "class")]
MODES.append({"guarantee": "group", "group": "sex"})
SHARES = [0.6, 0.3, 0.1]


def as_items(scores, patient):
    return ItemScores(**vars(scores), patient=np.asarray(patient))


def mean_share_missed(items, decisions):
    owner = np.unique(items.patient, return_inverse=True)[1]
    missed = ~decisions.sets[np.arange(len(items)), items.labels]
    return (np.bincount(owner, missed) / np.bincount(owner)).mean()


def patches(rng, patients):
    """The easier a patient, the more patches they have."""
    hardness = rng.uniform(0.2, 1, patients)
    patient = np.repeat(np.arange(patients), (40 * (1.1 - hardness)).astype(int))
    values = rng.random(len(patient)) * hardness[patient]
    labels, noise = rng.integers(2, size=len(patient)), rng.random(len(patient))
    return as_items(scoring(values, labels=labels, noise=noise), patient)


@pytest.mark.parametrize("fault", [False, True], ids=["sound", "fault"])
def test_a_patients_patches_are_covered_unless_all_patches_are_pooled(fault):
    rng, study, missed = np.random.default_rng(0), make_study(guarantee="overall"), []
    floors = no_floors(study)
    for _ in range(150):
        site, new = patches(rng, 60), patches(rng, 200)
        if fault:
            site = replace(site, patient=np.arange(len(site)))
        missed.append(mean_share_missed(new, conformalize(site, study, floors).predict(new)))
    assert (0.9 <= 1 - np.mean(missed) <= 0.93) != fault


@given(st.integers(0, 2**32), st.sampled_from(MODES), st.integers(0, 60))
def test_one_item_each_gives_a_patients_thresholds(seed, mode, patients):
    rng, study = np.random.default_rng(seed), make_study(3, alpha=0.2, gate=False, **mode)
    site, floors = (
        multiclass(rng, patients, SHARES),
        floors_from(study, multiclass(rng, 60, SHARES)),
    )
    plain = conformalize(site, study, floors)
    itemised = conformalize(as_items(site, np.arange(patients)), study, floors)
    assert itemised.guarantee.classes == plain.guarantee.classes
    if mode["guarantee"] in ("auto", "overall"):
        assert itemised.thresholds == plain.thresholds
    else:  # which need the overall threshold too
        overall = conformalize(site, make_study(3, alpha=0.2, gate=False, **MODES[1]), floors)
        assert (itemised.thresholds == np.maximum(plain.thresholds, overall.thresholds)).all()


@given(st.integers(0, 2**32), st.sampled_from(MODES), st.sampled_from([0, 3, 5, 6, 20]))
def test_leaving_a_patient_out_matches_the_loop(seed, mode, patients):
    rng, study = np.random.default_rng(seed), make_study(3, alpha=0.2, defer=0.1, **mode)
    patient = rng.permutation(np.repeat(7 * np.arange(patients), rng.integers(1, 6, patients)))
    site = as_items(multiclass(rng, len(patient), SHARES, signal=1.0), patient)
    site = replace(site, probabilities=site.probabilities.round(rng.choice([1, 9])))
    site.labels[rng.random(len(site)) < rng.choice([0, 0.1])] = OUT_OF_DOMAIN
    floors = floors_from(study, multiclass(rng, 60, SHARES))
    tuning = Tuning(gate=Gate(cutoff=1) if rng.random() < 0.5 else None, deferral=1.0)
    fast = leave_one_out(site, study, floors, tuning)
    for own in (patient == number for number in set(patient)):
        slow = conformalize(site.take(~own), study, floors, tuning).predict(site.take(own))
        assert fast.sets[own].tolist() == slow.sets.tolist()
        assert fast.reasons[own].tolist() == slow.reasons.tolist()


def test_many_patches_from_few_patients_guarantee_nothing():
    site, study = patches(np.random.default_rng(0), 8), make_study()
    calibration = conformalize(site, study, no_floors(study))
    assert len(site) > 100
    assert (calibration.guarantee.holds, calibration.guarantee.patients_needed) == (False, 1)
    assert not calibration.predict(site).reported.any()


def test_every_table_counts_patients_and_the_certificate_speaks_of_their_patches():
    site, study = patches(np.random.default_rng(0), 50), make_study()
    guarantee = conformalize(site, study, no_floors(study)).guarantee
    assert guarantee.patients == 50
    assert "90% of a patient's slides or patches" in guarantee.sentence
    assert score_histograms(site, study, gate=None).sum(axis=1).max() <= 50
    decisions = leave_one_out(site, study, no_floors(study))
    tables = tabulate(Outcomes(site, decisions, {"sex": site.level}), study)
    assert tables["reasons"].sum() == tables["confusion"].sum() == 50


def test_settings_that_assume_one_label_are_refused():
    study = make_study(max_error=0.05)
    with pytest.raises(SitecalError, match=r"max_error.* cannot be used"):
        conformalize(patches(np.random.default_rng(0), 20), study, no_floors(study))


def test_a_site_without_a_domain_check_is_told_how_many_tuning_patients_it_lacks():
    rng, study = np.random.default_rng(0), make_study()

    def notes(patients):
        scores = scoring(rng.random(patients), ood=np.arange(patients))
        tuning = settle(scores, study, calibration_patients=30)
        found = conformalize(patches(rng, 30), study, no_floors(study), tuning)
        return " ".join(found.guarantee.notes)

    assert "That takes 19, and this site has 18." in notes(18)
    assert "set by this site's tuning patients" in notes(19)
