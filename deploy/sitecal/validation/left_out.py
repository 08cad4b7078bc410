"""A hospital that joins a study which was finished without it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from sitecal.simulation.folders import split_key
from sitecal.validation.arms import Repeat
from sitecal.validation.dividing import Divided
from sitecal.validation.federating import federate
from sitecal.validation.jobs import why_untrainable
from sitecal.validation.materials import Bench
from sitecal.validation.runs import Condition, Cost, Run, RunKey
from sitecal.validation.steadiness import arrivals, with_embeddings, with_stream
from sitecal.validation.variants import without_adapting
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.adaptation.stream import follow_stream
from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.release.pipeline import Pipeline
from sitecal_shared.arrays import Ints
from sitecal_shared.roles import Role, Split
from sitecal_shared.seeds import derived_seed

_UNLABELLED = Condition.ADAPTED, Condition.UNGUARDED
_LABELLED = Condition.LABELLED, Condition.LABELLED_UNGUARDED


@dataclass(frozen=True)
class _Joined:
    """The hospital as it has joined, before it adapts."""

    source: Pipeline
    runs: tuple[Run, Run]  # the other sites', and its own
    cost: Cost


def left_out(repeat: Repeat) -> Iterator[Run]:
    site = repeat.sites[str(repeat.key.left_out)]
    if reason := why_untrainable(_others(repeat), repeat.classes):
        for condition in Condition:
            yield _skipped(repeat, site, condition, f"It cannot be left out. {reason}")
        return
    joined = _join(repeat.bench, repeat.key.model_copy(update={"variant": _first_alike(repeat)}))
    for run in joined.runs:
        yield replace(run, key=run.key.model_copy(update={"variant": repeat.key.variant}))

    known = np.flatnonzero(site.cohort.labels >= 0)
    wanted = repeat.bench.plan.design.left_out_labelled
    patients, seed = repeat.patients(site), derived_seed(repeat.seed, site.name, "stream")
    order = arrivals(site, split_key(repeat.seed))
    streams = follow_stream(joined.source, patients, repeat.study.adaptation, order, seed=seed)
    runs = _adapted(repeat, site, joined, known[:0], _UNLABELLED)
    for run, stream in zip(runs, streams, strict=True):
        yield with_stream(run, stream, patients)
    if len(known) > wanted:
        drawn = keyed_uniform(split_key(repeat.seed), site.cohort.patients, "labelled")[known]
        labelled = np.sort(known[drawn.argsort()[:wanted]])
        yield from _adapted(repeat, site, joined, labelled, _LABELLED)
    else:
        for condition in _LABELLED:
            yield _skipped(repeat, site, condition, f"It has {len(known)} labelled patient(s).")


def _others(repeat: Repeat) -> dict[str, Divided]:
    return {name: site for name, site in repeat.sites.items() if name != repeat.key.left_out}


def _first_alike(repeat: Repeat) -> str:
    """Variants that differ only in how they adapt have all that comes before in common."""
    own = without_adapting(repeat.variant).fingerprint
    return next(
        v.name for v in repeat.bench.plan.variants if without_adapting(v).fingerprint == own
    )


@lru_cache(maxsize=1)
def _join(bench: Bench, key: RunKey) -> _Joined:
    repeat = Repeat(bench, key, without_adapting(bench.plan.variant(key.variant)))
    site, federation = repeat.sites[str(key.left_out)], repeat.federation(_others(repeat))
    others = repeat.builder(condition=Condition.OTHERS)
    repeat.score(others, federation)
    source = federate(
        {site.name: site.rows.assign(label="", split="")},
        repeat.study,
        bench.features(repeat.variant),
        roles={site.name: Role.PREDICT},
        seed=repeat.seed,
        scratch=bench.scratch,
        known=federation.finished,
        joining=True,
    ).pipelines[site.name]
    own = repeat.builder(condition=Condition.UNADAPTED)
    splits = np.full(len(site.cohort), Split.CALIBRATE.value)
    own.score(replace(site, role=Role.CALIBRATE, splits=splits), source, repeat.patients(site))
    cost = federation.cost
    unadapted = with_embeddings(own.run(cost), site, source, repeat.patients(site), own.split_key)
    return _Joined(source, (others.run(cost), unadapted), cost)


def _adapted(
    repeat: Repeat,
    site: Divided,
    joined: _Joined,
    labelled: Ints,
    conditions: tuple[Condition, Condition],
) -> Iterator[Run]:
    """It adapts on the very patients that it predicts, so none of them could calibrate."""
    patients, tunes = repeat.patients(site), np.isin(np.arange(len(site.cohort)), labelled)
    start = time.process_time()
    adapted = adapt_site(
        joined.source,
        patients,
        repeat.study.adaptation,
        unlabelled=np.flatnonzero(~tunes),
        labelled=labelled,
        seed=derived_seed(repeat.seed, site.name, "adapt"),
    )
    cost = joined.cost.model_copy(update={"adapting_seconds": time.process_time() - start})
    splits = np.where(tunes, Split.TUNE.value, Split.PREDICT.value)
    site = replace(site, role=Role.PREDICT, splits=splits)
    for condition, pipeline in zip(conditions, (adapted.pipeline, adapted.candidate), strict=True):
        builder = repeat.builder(condition=condition)
        builder.score(site, pipeline, patients, adapted.outcome)
        run = builder.run(cost)
        if condition is Condition.ADAPTED:
            run = with_embeddings(run, site, pipeline, patients, builder.split_key)
        yield run


def _skipped(repeat: Repeat, site: Divided, condition: Condition, reason: str) -> Run:
    builder = repeat.builder(condition=condition)
    builder.skipped[site.name] = reason
    return builder.run()
