import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal.masks import (
    MASK_THRESHOLDS,
    MaskCalibration,
    calibrate_masks,
    left_out_steps,
    miss_curves,
    missed_pixels,
)
from sitecal_shared.errors import SitecalError


def image(rng):
    """A synthetic gland. The smaller it is, the fainter."""
    side = rng.integers(3, 16)
    truth = np.pad(np.ones((side, side), bool), (0, 16 - side))
    logits = rng.normal(np.where(truth, side / 4 + rng.normal(), -3))
    return 1 / (1 + np.exp(-logits)), truth


def pixels_of(rng, patients):
    rows = [missed_pixels(*image(rng)) for _ in range(patients)]
    return np.reshape(rows, (patients, 1 + len(MASK_THRESHOLDS)))


@pytest.mark.parametrize("fault", [False, True], ids=["sound", "fault"])
def test_the_missed_share_is_bounded_unless_pixels_are_pooled(fault):
    rng, missed = np.random.default_rng(0), []
    population = pixels_of(rng, 2000)
    risk = miss_curves(population).mean(axis=0)
    for _ in range(300):
        site = population[rng.integers(len(population), size=60)]
        curves = miss_curves(np.tile(site.sum(axis=0), (60, 1)) if fault else site)
        missed.append(
            risk[np.searchsorted(MASK_THRESHOLDS, calibrate_masks(curves, 0.1).threshold)]
        )
    assert (0.1 - 2 / 61 <= np.mean(missed) <= 0.1) != fault


def test_a_curve_is_what_the_masks_miss():
    probabilities, truth = image(np.random.default_rng(0))
    curve = miss_curves(np.array([missed_pixels(probabilities, t) for t in (truth, truth & False)]))
    masks = (MaskCalibration(alpha=0.1, patients=9, threshold=value) for value in MASK_THRESHOLDS)
    assert np.allclose(curve, [[1 - mask.mask(probabilities)[truth].mean() for mask in masks]])


@given(st.integers(0, 2**32), st.sampled_from([5, 6, 15]))
def test_leaving_a_patient_out_matches_the_loop(seed, patients):
    curves = miss_curves(pixels_of(np.random.default_rng(seed), patients))
    others = [calibrate_masks(np.delete(curves, row, 0), 0.2).threshold for row in range(patients)]
    assert MASK_THRESHOLDS[left_out_steps(curves, 0.2).astype(int)].tolist() == others


@pytest.mark.parametrize(("patients", "needed"), [(0, 9), (8, 1), (9, 0)])
def test_too_few_patients_are_told_how_many_more(patients, needed):
    curves = miss_curves(pixels_of(np.random.default_rng(0), patients))
    calibration = calibrate_masks(curves, 0.1)
    assert (calibration.holds, calibration.patients_needed) == (not needed, needed)
    assert (f"so {needed} more" if needed else "at most 10%") in calibration.sentence
    assert np.isinf(left_out_steps(curves, 0.1)).all()


def test_a_curve_that_rises_is_refused():
    with pytest.raises(SitecalError, match="must fall"):
        calibrate_masks(miss_curves(pixels_of(np.random.default_rng(0), 20))[:, ::-1], 0.1)
