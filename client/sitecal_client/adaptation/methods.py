"""The ways to adapt. A new one is a file, a line here, and its name in `AdaptationSettings`."""

from collections.abc import Callable

from sitecal_client.adaptation import adacontrast, causal, tent
from sitecal_client.adaptation.sample import Sample
from sitecal_client.release.pipeline import Pipeline
from sitecal_shared.settings.adaptation import AdaptationSettings

METHODS: dict[str, Callable[[Sample, AdaptationSettings], Pipeline]] = {
    "causal": causal.adapt,
    "tent": tent.adapt,
    "adacontrast": adacontrast.adapt,
}
