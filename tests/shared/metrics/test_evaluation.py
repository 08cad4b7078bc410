import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from sitecal_shared.conformal.grid import bin_of
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.metrics.evaluation import OUT_OF_DOMAIN_ROW, Evaluation, evaluate
from sitecal_shared.metrics.tables import Outcomes, tabulate
from tests.shared.metrics.cohorts import (
    add_tables,
    make_decisions,
    make_outcomes,
    make_scores,
    make_study,
)


def exactly(outcomes, study):
    return evaluate(tabulate(outcomes, study), study, exact=True)


def counts(rate):
    return rate.count, rate.total


def by_label(rows):
    return {row.labels[0]: counts(row.rate) for row in rows}


@pytest.fixture(scope="module", params=[2, 3, 26])
def cohort(request):
    study = make_study(request.param)
    outcomes = make_outcomes(study, 2000)
    in_domain = outcomes.scores.take(outcomes.scores.labels >= 0)
    return study, in_domain.labels, in_domain.probabilities, exactly(outcomes, study)


def test_accuracy_and_confusion_agree_with_scikit_learn(cohort):
    study, labels, probabilities, found = cohort
    top = probabilities.argmax(axis=1)
    assert found.accuracy.value == pytest.approx(metrics.accuracy_score(labels, top))
    balanced = found.balanced_accuracy
    assert balanced.value == pytest.approx(metrics.balanced_accuracy_score(labels, top))
    assert balanced.low < balanced.value < balanced.high
    confusion = np.zeros((len(study.classes),) * 2)
    for cell in found.confusion:
        confusion[study.classes.index(cell.true), study.classes.index(cell.predicted)] = cell.count
    np.testing.assert_array_equal(confusion, metrics.confusion_matrix(labels, top))


def test_auroc_agrees_with_scikit_learn(cohort):
    _, labels, probabilities, found = cohort
    oracle = []
    for index, curve in enumerate(found.roc):
        positive, probability = labels == index, probabilities[:, index]
        oracle.append(metrics.roc_auc_score(positive, probability))
        assert curve.auroc == pytest.approx(oracle[-1], abs=5e-4)
        assert curve.auroc == pytest.approx(metrics.roc_auc_score(positive, bin_of(probability)))
        drawn = metrics.auc(curve.false_positive_rates, curve.true_positive_rates)
        assert drawn == pytest.approx(curve.auroc, abs=1e-4)
    assert found.auroc == pytest.approx(np.mean(oracle), abs=2e-4)


def test_reliability_agrees_with_scikit_learn(cohort):
    _, labels, probabilities, found = cohort
    correct, confidence = probabilities.argmax(axis=1) == labels, probabilities.max(axis=1)
    accuracy, mean = calibration_curve(correct, confidence, n_bins=15)
    held = np.histogram(confidence, 15, (0, 1))[0]
    assert [part.accuracy.value for part in found.reliability] == pytest.approx(accuracy)
    assert [part.confidence for part in found.reliability] == pytest.approx(mean)
    assert found.ece == pytest.approx(np.average(abs(accuracy - mean), weights=held[held > 0]))


def test_s2_gated_and_out_of_domain_patients_are_never_covered():
    study = make_study(3, groups={"sex": ("female", "male")})
    labels, sets, passed = zip(
        (0, [1, 0, 0], True),  # reported, and right
        (2, [1, 0, 0], True),  # reported, and wrong
        (2, [1, 0, 1], True),
        (0, [0, 0, 0], True),
        (0, [1, 0, 0], False),  # gated, though the set would have been right
        (OUT_OF_DOMAIN, [1, 0, 0], True),  # slipped through, and was reported
        (OUT_OF_DOMAIN, [1, 1, 1], False),
        strict=True,
    )
    scores = make_scores(np.tile([0.6, 0.1, 0.3], (7, 1)), labels)
    sex = np.array([0, 0, 1, 1, 1, 2, 2])
    found = exactly(Outcomes(scores, make_decisions(sets, passed), {"sex": sex}), study)
    assert counts(found.coverage) == (2, 5)
    assert by_label(found.coverage_by_class) == {
        "class 0": (1, 2),
        "class 2": (1, 2),
        OUT_OF_DOMAIN_ROW: (0, 1),
    }
    assert by_label(found.groups[0].coverage) == {
        "female": (1, 2),
        "male": (1, 2),
        "Not reported": (0, 1),
    }
    assert counts(found.referred) == (4, 7)
    assert by_label(found.reasons) == {
        "single": (3, 7),
        "multiple": (1, 7),
        "empty": (1, 7),
        "out-of-domain": (2, 7),
    }
    assert by_label(found.reported_error_by_label) == {"class 0": (2, 3)}
    assert by_label(found.set_sizes) == {"0": (1, 5), "1": (3, 5), "2": (1, 5)}
    assert found.set_size.value == 1
    assert counts(found.accuracy) == (3, 5)
    assert counts(found.in_domain_refused) == (1, 5)
    assert counts(found.out_of_domain_refused) == (1, 2)
    assert [curve.label for curve in found.roc] == ["class 0", "class 2"]


def test_sites_without_a_guarantee_do_not_blur_the_coverage_of_those_with_one():
    study = make_study()
    sound = tabulate(make_outcomes(study, 200), study)
    unsound = tabulate(make_outcomes(study, 100, seed=1, guaranteed=False, cut=0.99), study)
    alone = evaluate(sound, study, exact=True)
    together = evaluate(add_tables([sound, unsound]), study, exact=True)
    for figure in ("coverage", "coverage_by_class", "set_size", "reported_error"):
        assert getattr(together, figure) == getattr(alone, figure)
    assert together.groups[0].coverage == alone.groups[0].coverage
    assert together.referred.count == alone.referred.count + 100
    assert together.unguaranteed_coverage.value < alone.coverage.low


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("patients", [0, 1, 8, 30, 600])
def test_every_missing_figure_says_why_and_all_survive_json(patients, exact):
    study = make_study()
    found = evaluate(tabulate(make_outcomes(study, patients), study), study, exact=exact)
    missing = {name for name, figure in found if figure in (None, ())} - {"masks"}
    assert missing == found.withheld.keys() & Evaluation.model_fields.keys()
    assert Evaluation.model_validate_json(found.model_dump_json()) == found


def test_one_class_alone_has_no_auroc():
    study = make_study(2)
    outcomes = make_outcomes(study, 40)
    outcomes.scores.labels[:] = 1
    found = exactly(outcomes, study)
    assert (found.auroc, found.balanced_accuracy) == (None, None)
    assert "fewer than two classes" in found.withheld["auroc"]
