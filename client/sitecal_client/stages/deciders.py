"""The one choice, for freezing and calibration, between sets of labels and masks."""

from typing import Protocol

from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.release import Release
from sitecal_client.sources import Regions
from sitecal_client.stages import masks, sets
from sitecal_client.stages.rules import CalibrationData
from sitecal_client.stages.session import Decided, Session


class Decider(Protocol):
    def with_cutoffs(self, session: Session, pipeline: Pipeline) -> tuple[Pipeline, list[str]]:
        """What tuning patients fix once the model can change no more, and who set the gate."""

    def decide(self, session: Session, data: CalibrationData) -> Decided: ...

    def advice(self, session: Session, release: Release) -> list[str]:
        """How another split of the site's patients would earn it a guarantee."""


def decider(session: Session) -> Decider:
    if isinstance(session.patients.source, Regions):
        return masks
    return sets
