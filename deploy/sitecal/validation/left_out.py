"""A hospital that joins a study which was finished without it."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sitecal.simulation.folders import split_key
from sitecal.validation.arms import Repeat
from sitecal.validation.federating import Federated, federate
from sitecal.validation.jobs import why_untrainable
from sitecal.validation.runs import Condition, Cost, Run
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.cases.splits import keyed_uniform
from sitecal_shared.arrays import Ints
from sitecal_shared.roles import Role, Split
from sitecal_shared.seeds import derived_seed

_UNLABELLED = Condition.ADAPTED, Condition.UNGUARDED
_LABELLED = Condition.LABELLED, Condition.LABELLED_UNGUARDED


def left_out(repeat: Repeat) -> Iterator[Run]:
    name = repeat.key.left_out
    assert name is not None
    others = {other: site for other, site in repeat.sites.items() if other != name}
    if reason := why_untrainable(others, repeat.classes):
        for condition in Condition:
            yield _skipped(repeat, name, condition, f"It cannot be left out. {reason}")
        return
    federation = repeat.federation(others)
    builder = repeat.builder(condition=Condition.OTHERS)
    repeat.score(builder, federation)
    yield builder.run(federation.cost)

    newcomer = _Newcomer(repeat, name, federation)
    yield newcomer.unadapted()
    cohort, wanted = repeat.sites[name].cohort, repeat.bench.plan.design.left_out_labelled
    known = np.flatnonzero(cohort.labels >= 0)
    yield from newcomer.adapted(known[:0], _UNLABELLED)
    if len(known) > wanted:
        order = keyed_uniform(split_key(repeat.seed), cohort.patients, "labelled")[known].argsort()
        yield from newcomer.adapted(np.sort(known[order[:wanted]]), _LABELLED)
    else:
        for condition in _LABELLED:
            yield _skipped(repeat, name, condition, f"It has {len(known)} labelled patient(s).")


def _skipped(repeat: Repeat, name: str, condition: Condition, reason: str) -> Run:
    builder = repeat.builder(condition=condition)
    builder.skipped[name] = reason
    return builder.run()


class _Newcomer:
    def __init__(self, repeat: Repeat, name: str, federation: Federated) -> None:
        self._repeat, self._federation = repeat, federation
        site, study = repeat.sites[name], repeat.study
        self._site, self._patients = site, repeat.patients(site)
        # It joins with no labels and does not yet adapt, so that every condition starts alike.
        unadapted = study.adaptation.model_copy(update={"method": "none"})
        self._source = federate(
            {name: site.rows.assign(label="", split="")},
            study.model_copy(update={"adaptation": unadapted}),
            repeat.bench.features(repeat.variant),
            roles={name: Role.PREDICT},
            seed=repeat.seed,
            scratch=repeat.bench.scratch,
            known=federation.finished,
            joining=True,
        ).pipelines[name]

    def unadapted(self) -> Run:
        splits = np.full(len(self._site.cohort), Split.CALIBRATE.value)
        builder = self._repeat.builder(condition=Condition.UNADAPTED)
        site = replace(self._site, role=Role.CALIBRATE, splits=splits)
        builder.score(site, self._source, self._patients)
        return builder.run(self._cost(adapting=0))

    def adapted(self, labelled: Ints, conditions: tuple[Condition, Condition]) -> Iterator[Run]:
        """It adapts on the very patients that it predicts, so none of them could calibrate."""
        tunes = np.isin(np.arange(len(self._site.cohort)), labelled)
        start = time.process_time()
        adapted = adapt_site(
            self._source,
            self._patients,
            self._repeat.study.adaptation,
            unlabelled=np.flatnonzero(~tunes),
            labelled=labelled,
            seed=derived_seed(self._repeat.seed, self._site.name, "adapt"),
        )
        cost = self._cost(adapting=time.process_time() - start)
        splits = np.where(tunes, Split.TUNE.value, Split.PREDICT.value)
        site = replace(self._site, role=Role.PREDICT, splits=splits)
        pipelines = adapted.pipeline, adapted.candidate
        for condition, pipeline in zip(conditions, pipelines, strict=True):
            builder = self._repeat.builder(condition=condition)
            builder.score(site, pipeline, self._patients, adapted.outcome)
            yield builder.run(cost)

    def _cost(self, *, adapting: float) -> Cost:
        return self._federation.cost.model_copy(update={"adapting_seconds": adapting})
