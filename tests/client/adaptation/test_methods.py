from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from sitecal_client.adaptation.methods import METHODS
from sitecal_client.models.head import build_head
from sitecal_client.models.outputs.registry import OUTPUTS
from sitecal_client.models.weights import flat_weights
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.settings.model import ModelSettings
from tests.client.adaptation.world import NEW_STYLE, WIDTH

MODELS = [
    *({"head": head} for head in ("mean", "clam", "transmil", "linear")),
    *({"output": output} for output in OUTPUTS),
    {"members": 2},
]


def test_every_method_has_a_setting():
    assert {*METHODS, "none"} == set(get_args(AdaptationSettings.model_fields["method"].annotation))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_each_method_steps_through_each_head(world, model, method):
    settings = ModelSettings(**model)
    weights = flat_weights(build_head(settings, width=WIDTH, classes=2, seed=0))
    other = replace(world, source=replace(world.source, model=settings, weights=weights))
    parts = {"recentre": False, "prototypes": 0, "steps": 2}
    shift = other.adapt(
        world.patients((5, 5), NEW_STYLE), method=method, **parts
    ).candidate.adapter["shift"]
    assert np.isfinite(shift).all()
    assert shift.any()
