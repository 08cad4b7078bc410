from dataclasses import replace

import numpy as np
import pytest

from sitecal_client.models.head import build_head
from sitecal_client.models.weights import flat_weights
from sitecal_shared.settings.adaptation import METHODS
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.settings.output import OUTPUTS
from tests.client.adaptation.world import NEW_STYLE, WIDTH

MODELS = [
    *({"head": head} for head in ("mean", "clam", "transmil", "linear")),
    *({"output": output} for output in OUTPUTS),
    {"members": 2},
]


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"none"}))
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
