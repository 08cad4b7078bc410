"""Real sites and the real coordinator, in this process, as far as frozen pipelines."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from sitecal.simulation.failures import with_details
from sitecal.simulation.folders import (
    approve_everywhere,
    approved_proposal,
    create_sites,
    proposal_for,
)
from sitecal.validation.packed import Packed
from sitecal.validation.runs import Cost, Fitted
from sitecal_client.models.abmil import GatedAttention
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.site import Answered, Site
from sitecal_client.stages.registry import STEPS
from sitecal_client.stages.session import earlier
from sitecal_server.asking import SitesFailed
from sitecal_server.checkpoint import Checkpoint
from sitecal_server.federation import Federation
from sitecal_server.link.direct import DirectLink
from sitecal_server.rounds.statistics import gather_statistics
from sitecal_server.rounds.study import freeze_pipelines
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.step import Stage
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import Role
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.settings.heads import HEADS
from sitecal_shared.storage.atomic import disposable
from sitecal_shared.storage.documents import Document
from sitecal_shared.study import Study


class Trained(Document):
    """A study's checkpoint, from just before anything depends on how its model is used."""

    checkpoint: Checkpoint
    seconds: float


@dataclass(frozen=True)
class Federated:
    pipelines: dict[str, Pipeline]
    adaptations: dict[str, AdaptationOutcome]
    unfiltered: Trained  # before any elimination of tiles
    trained: Trained
    finished: Trained  # what a site that joins later is given
    cost: Cost
    fitted: Fitted


class _Recorder:
    """Keeps the checkpoints, and the processor time spent on each stage."""

    def __init__(self, start: Trained, work: str) -> None:
        self.trained = self.unfiltered = start
        self.latest = start.checkpoint.model_copy(update={"work": work})
        self._earlier_seconds = start.seconds
        self._nanoseconds: Counter[Stage] = Counter()
        self._clock = time.process_time_ns()

    def load(self) -> Checkpoint:
        return self.latest

    def save(self, checkpoint: Checkpoint) -> None:
        self.latest = checkpoint
        if checkpoint.temperature_losses is None:
            seconds = self._earlier_seconds + self.spent(Stage.STATISTICS, Stage.TUNE)
            self.trained = Trained(checkpoint=checkpoint, seconds=seconds)
            if checkpoint.elimination is None:
                self.unfiltered = self.trained

    def observe(self, answered: Answered) -> None:
        before, self._clock = self._clock, time.process_time_ns()
        self._nanoseconds[STEPS[answered.step].stage] += self._clock - before

    def spent(self, start: Stage, end: Stage) -> float:
        return sum(ns for stage, ns in self._nanoseconds.items() if start <= stage < end) / 1e9


def federate(
    tables: Mapping[str, pd.DataFrame],
    study: Study,
    features: Packed,
    *,
    roles: Mapping[str, Role],
    seed: int,
    scratch: Path,
    known: Trained | None,
    joining: bool = False,
) -> Federated:
    """What is `known` is not trained again."""
    with disposable(), TemporaryDirectory(dir=scratch) as parent:
        folders = create_sites(Path(parent), tables, features=scratch, roles=roles, seed=seed)
        proposal = proposal_for(folders, study, seed=seed).model_copy(update={"joining": joining})
        untrained = Trained(checkpoint=Checkpoint(work=proposal.work), seconds=0)
        recorder = _Recorder(known or untrained, proposal.work)
        sites = {
            name: Site(folder, masked=False, features=features, observe=recorder.observe)
            for name, folder in folders.items()
        }
        link = DirectLink({name: site.handle for name, site in sites.items()})
        try:
            if known is None and not study.adaptation.needs_style:
                adapting = study.model_copy(update={"adaptation": AdaptationSettings()})
                _sum_style_anyway(link, approved_proposal(folders, adapting, seed=seed), recorder)
            approve_everywhere(folders, proposal, by="the validation study")
            freeze_pipelines(link, proposal, recorder)
        except SitesFailed as failure:
            raise with_details(failure, folders) from None
    sessions = {name: earlier(site.session) for name, site in sites.items()}
    frozen = {name: earlier(session.frozen) for name, session in sessions.items()}
    seconds = recorder.trained.seconds
    fitted = _fitted(recorder.latest, next(iter(frozen.values())).pipeline)
    return Federated(
        pipelines={name: own.pipeline for name, own in frozen.items()},
        adaptations={name: own.adaptation for name, own in frozen.items()},
        unfiltered=recorder.unfiltered,
        trained=recorder.trained,
        finished=Trained(checkpoint=recorder.latest, seconds=seconds),
        cost=Cost(
            training_seconds=seconds,
            adapting_seconds=recorder.spent(Stage.ADAPT, Stage.FREEZE),
            weights=fitted.weights,
        ),
        fitted=fitted,
    )


def _fitted(checkpoint: Checkpoint, pipeline: Pipeline) -> Fitted:
    assert checkpoint.space and checkpoint.training
    head, widths = HEADS[pipeline.model.head], {}
    if "hidden" in head.settings.model_fields:
        shape = checkpoint.space.width, len(pipeline.classes)
        built = head.load("sitecal_client.models")(pipeline.model, *shape, np.random.default_rng(0))
        widths["hidden"] = built.features
        if isinstance(built, GatedAttention):
            widths["attention"] = built.score.in_features
    eliminated = checkpoint.elimination.results if checkpoint.elimination else None
    return Fitted(
        space=checkpoint.space,
        widths=widths,
        weights=pipeline.weights.size,
        schedule=checkpoint.training.schedule,
        dropped=eliminated.dropped if eliminated else None,
    )


def _sum_style_anyway(link: DirectLink, adapting: Proposal, recorder: _Recorder) -> None:
    """A variant that shares this model may adapt, though this study does not."""
    federation = Federation(link, adapting)
    found = {"space": federation.space, "statistics": gather_statistics(federation)}
    recorder.save(recorder.latest.model_copy(update=found))
