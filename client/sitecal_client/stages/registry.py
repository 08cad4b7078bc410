"""The steps that a site answers. A request can name one of these, and nothing else."""

from collections.abc import Callable
from typing import Any

from sitecal_client.stages import (
    adapt,
    calibrate,
    eliminate,
    keys,
    publish,
    statistics,
    train,
    tune,
)
from sitecal_client.stages.session import Session
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.step import Step

HANDLERS: dict[type[Step], Callable[[Session, Any], Any]] = {
    steps.Introduce: keys.introduce,
    **statistics.HANDLERS,
    steps.TrainRound: train.train_round,
    steps.TuningLoss: train.tuning_loss,
    **eliminate.HANDLERS,
    steps.TemperatureLosses: tune.temperature_losses,
    steps.Tune: tune.tune,
    steps.Adapt: adapt.adapt,
    steps.GuardEvidence: adapt.guard_evidence,
    steps.Freeze: adapt.freeze,
    steps.ScoreHistograms: calibrate.histograms,
    steps.Calibrate: calibrate.calibrate,
    **publish.HANDLERS,
    steps.EvaluateHeldOut: calibrate.tables,
    steps.EvaluateTest: calibrate.tables,
}

_IN_ORDER: list[type[Step]] = [steps.Offer, steps.Check, *HANDLERS, steps.AskDrift]
STEPS = {step.name: step for step in _IN_ORDER}
