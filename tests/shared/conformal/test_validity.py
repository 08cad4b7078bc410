"""The guarantees, simulated on synthetic patients. Each fault must leave its pass band."""

from dataclasses import replace

import numpy as np
import pytest

from sitecal_shared.conformal import ranks, thresholds
from sitecal_shared.conformal.calibration import conformalize, shared_threshold_decisions
from sitecal_shared.conformal.gate import tuning_gate
from sitecal_shared.conformal.ranking import Ranking
from sitecal_shared.conformal.tuning import Tuning
from tests.shared.conformal.synthetic import (
    binary,
    covered,
    floors_from,
    make_study,
    multiclass,
    no_floors,
    scoring,
)

with_and_without_fault = pytest.mark.parametrize("fault", [False, True], ids=["sound", "fault"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def uniform_coverages(rng, study, patients, draws):
    """For uniform scores, a threshold is its own coverage. Each draw has patients of its own."""
    coverages, at_once = [], 100
    calibrates = np.repeat(np.eye(at_once, dtype=bool), patients, axis=1)
    for _ in range(draws // at_once):
        scores = scoring(rng.random(at_once * patients))
        sample = thresholds.sample_of(
            scores, 1 - scores.probabilities, study, calibrates=calibrates, passed=True
        )
        coverages.append(thresholds.site_thresholds(sample, study, None, None, ()).table)
    return np.concatenate(coverages)[:, 0, 0]


def interpolated(ranking, alpha, pac_delta):
    each = np.split(ranking.values[ranking.members[:-1]], ranking.ends[:-1, 0])
    return np.quantile(each, 1 - alpha, axis=1)[:, None]


def coverage(decisions, scores, among=True):
    return covered(decisions, scores)[decisions.passed & among].mean()


def at_least(values, bound):
    """To within three standard errors."""
    return np.mean(values) >= bound - 3 * np.std(values) / np.sqrt(len(values))


@with_and_without_fault
def test_twenty_patients_cover_unless_interpolated(rng, fault, monkeypatch):
    if fault:
        monkeypatch.setattr(Ranking, "thresholds", interpolated)
    mean = uniform_coverages(rng, make_study(guarantee="overall", gate=False), 20, 20_000).mean()
    assert (0.902 <= mean <= 0.908) != fault


@with_and_without_fault
def test_pac_seldom_undercovers_unless_the_rank_is_ordinary(rng, fault, monkeypatch):
    if fault:
        monkeypatch.setattr(ranks, "rank", lambda n, alpha, _, rank=ranks.rank: rank(n, alpha))
    study = make_study(guarantee="overall", gate=False, pac_delta=0.1)
    short = (uniform_coverages(rng, study, 100, 20_000) < 0.9).mean()
    assert (0.050 <= short <= 0.066) != fault


@with_and_without_fault
def test_a_rare_class_is_covered_unless_the_threshold_is_marginal(rng, fault):
    study = make_study(guarantee="overall" if fault else "class")
    floors, results = no_floors(study), []
    for _ in range(1000):
        site, new = binary(rng, 200, 2, share=0.15), binary(rng, 1000, 2, share=0.15)
        decisions = conformalize(site, study, floors).predict(new)
        results.append(coverage(decisions, new, new.labels == 1))
    assert (0.90 <= np.mean(results) <= 0.93) != fault


@with_and_without_fault
def test_a_hard_site_is_covered_unless_scores_are_pooled(rng, fault):
    study, results = make_study(guarantee="overall", gate=False), []
    for _ in range(1000):
        site, new = binary(rng, 60, 1.5), binary(rng, 500, 1.5)
        floors = floors_from(study, site, binary(rng, 900, 3))
        decisions = conformalize(site, study, floors).predict(new)
        if fault:
            decisions = shared_threshold_decisions(new, study, floors, passed=decisions.passed)
        results.append(coverage(decisions, new))
    assert (0.895 <= np.mean(results) <= 0.91) != fault


@with_and_without_fault
@pytest.mark.parametrize("references", [100, 0], ids=["tuning gate", "small-site gate"])
def test_strangers_are_paid_for_unless_their_scores_are_dropped(rng, references, fault):
    study = make_study(guarantee="overall")
    floors, results = no_floors(study), []
    for _ in range(1000):
        site, new = (binary(rng, size, 2.5, out_of_domain=0.2) for size in (300, 500))
        gate = tuning_gate(
            rng.normal(size=references), calibration_patients=240, settings=study.calibration
        )
        if fault:
            site = site.take(site.labels >= 0)
        calibration = conformalize(site, study, floors, Tuning(gate=gate))
        holds = calibration.guarantee.holds
        results.append(coverage(calibration.predict(new), new) if holds else 1.0)
    assert (0.895 <= np.mean(results) <= 0.915) != fault


def test_the_default_meets_each_bound_that_it_claims(rng):
    study = make_study()
    overall, claimed = [], {0: [], 1: []}
    for _ in range(1500):
        site, new = (binary(rng, size, 1.5, share=0.15) for size in (60, 400))
        easier_peer = binary(rng, 300, 3)
        calibration = conformalize(site, study, floors_from(study, site, easier_peer))
        decisions = calibration.predict(new)
        overall.append(coverage(decisions, new))
        for label, entry in enumerate(calibration.guarantee.classes):
            if entry.basis == "own":
                claimed[label].append(coverage(decisions, new, new.labels == label))
    assert 300 < len(claimed[1]) < 1200  # the rare class is claimed only some of the time
    for results in (overall, *claimed.values()):
        assert at_least(results, 0.9)
    assert np.mean(overall) < 0.97


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_class_mode_covers_the_pool_each_common_class_and_so_everyone(rng, score):
    shares = np.array([0.5, 0.3] + [0.025] * 8)
    study = make_study(10, guarantee="class", score=score)
    floors, results = no_floors(study), []
    for _ in range(500):
        site, new = multiclass(rng, 120, shares), multiclass(rng, 400, shares)
        calibration = conformalize(
            site, study, floors, Tuning(expected_counts=(200 * shares).astype(int))
        )
        decisions = calibration.predict(new)
        parts = (True, new.labels == 0, new.labels == 1, new.labels > 1)
        results.append([coverage(decisions, new, part) for part in parts])
    for part in np.transpose(results):
        assert at_least(part, 0.9)
        assert part.mean() < 0.94


@with_and_without_fault
def test_a_harder_group_is_covered_unless_groups_are_ignored(rng, fault):
    def draw(patients):
        level = (rng.random(patients) < 0.25).astype(int)
        values = rng.random(patients) * np.where(level, 1, 0.5)
        return scoring(values, labels=rng.integers(2, size=patients), level=level)

    study = make_study(guarantee="class") if fault else make_study(guarantee="group", group="sex")
    floors, results = no_floors(study), []
    for _ in range(500):
        new = draw(400)
        decisions = conformalize(draw(240), study, floors).predict(new)
        results.append(coverage(decisions, new, new.level == 1))
    assert (0.9 <= np.mean(results) <= 0.93) != fault


def test_the_mean_cost_of_misses_stays_within_its_limit(rng):
    study = make_study(guarantee="overall", miss_weights={"c0": 0.1}, miss_risk=0.03)
    floors, costs = no_floors(study), []
    for _ in range(1000):
        site, new = binary(rng, 200, 2), binary(rng, 500, 2)
        decisions = conformalize(site, study, floors).predict(new)
        cost = np.where(new.labels, 1, 0.1) * ~covered(decisions, new)
        costs.append(cost[decisions.passed].mean())
    assert 0.03 - 2 / 191 < np.mean(costs) <= 0.03


def test_federation_thresholds_cover_the_mixture_but_not_its_hardest_site(rng):
    study, separations, results = make_study(gate=False), (1, 2, 3, 3, 4), []
    nobody = scoring([])
    for _ in range(300):
        floors = floors_from(study, *(binary(rng, 60, apart) for apart in separations))
        calibration = conformalize(nobody, study, floors)
        arrivals = [binary(rng, 200, apart) for apart in separations]
        results.append([coverage(calibration.predict(new), new) for new in arrivals])
    assert 0.9 <= np.mean(results) <= 0.95
    assert np.mean(results, axis=0)[0] < 0.89


def test_the_small_site_gate_is_exact_when_far_patients_are_the_hardest(rng):
    study, floors, hits, passes = make_study(guarantee="overall"), no_floors(make_study()), 0, 0
    for _ in range(3000):
        site, new = (scoring(rng.random(size)) for size in (40, 200))
        site, new = (replace(part, ood=part.probabilities[:, 1]) for part in (site, new))
        decisions = conformalize(site, study, floors).predict(new)
        hits, passes = hits + covered(decisions, new).sum(), passes + decisions.passed.sum()
    assert hits / passes == pytest.approx(0.9231, abs=0.003)
