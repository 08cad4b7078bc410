import numpy as np
import pytest

from sitecal_client.adaptation.chance import chance_of_gain
from sitecal_client.adaptation.sample import Sample
from sitecal_shared.guard import SUFFICIENT_CHANCE
from sitecal_shared.style import StyleSpace, class_axes

WIDTH = 40


def two_clusters_called_one_class(classes, contrast=1, offset=1):
    """The cloud's shape says classes 0 and 1. The head is sure that all are class 0."""
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    class_means = 4 * np.eye(classes, WIDTH)
    axes = class_axes(class_means, np.eye(WIDTH), np.eye(WIDTH), WIDTH)
    no_styles = np.zeros((WIDTH, 0)), np.zeros(0)
    means = class_means[0] + contrast * (class_means[labels] - class_means[0])
    means += rng.standard_normal((100, WIDTH)) + offset
    sample = Sample(None, None, np.arange(100), means, np.full(100, -1), False, seed=0)
    split = 0.99 * np.eye(classes)[labels] + 0.01 / classes
    vars(sample).update(
        space=StyleSpace(np.arange(classes), class_means, axes, np.array([WIDTH]), *no_styles),
        unadapted=split[np.zeros(100, int)],
        recentred=np.log(split),
    )
    return sample, split


@pytest.mark.parametrize(("classes", "enough"), [(2, True), (20, False)])
def test_among_many_classes_a_shape_cannot_overrule_a_sure_head(classes, enough):
    assert (chance_of_gain(*two_clusters_called_one_class(classes)) > SUFFICIENT_CHANCE) == enough


def test_two_faint_classes_that_could_be_one_are_no_evidence_either_way():
    sample, split = two_clusters_called_one_class(2, contrast=0.5, offset=0)
    assert sample.mixture.mix[0] < 0.75
    assert sample.fitted(fading=False).mix[0] > 0.9
    assert chance_of_gain(sample, split) == 0.5


def test_a_change_against_the_shape_has_no_chance():
    sample, split = two_clusters_called_one_class(2)
    vars(sample)["unadapted"] = split
    assert chance_of_gain(sample, split[:, ::-1]) < 0.01
