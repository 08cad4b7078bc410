"""The ways of training that are compared, on one repeat's splits."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from sitecal.simulation.folders import split_key
from sitecal.validation.dividing import Divided
from sitecal.validation.federating import Federated, Trained, federate
from sitecal.validation.jobs import model_paths, why_untrainable
from sitecal.validation.materials import Bench
from sitecal.validation.plan import Arm, Variant
from sitecal.validation.runs import Cost, Run, RunKey
from sitecal.validation.scoring import RunBuilder
from sitecal_client.cases.scores import cohort_scores
from sitecal_client.patients import Patients
from sitecal_shared.roles import Role, Split
from sitecal_shared.storage.documents import load_document, save_document

POOL = "all sites"
# Added to each class's count, so that a class which a site lacks is not ruled out.
PSEUDO_COUNT = 0.5


class Repeat:
    """One variant, on one repeat's splits."""

    def __init__(self, bench: Bench, key: RunKey, variant: Variant) -> None:
        self.bench, self.key = bench, key
        self.variant = variant
        self.study, self.classes = self.variant.study, len(self.variant.study.classes)
        self.seed = bench.plan.repeat_seed(key.repeat)
        self.sites = bench.divided(key.repeat)

    def builder(self, **key: object) -> RunBuilder:
        # Judging every tile is worth its cost only where there are out-of-domain cases to find.
        wanted = self.key.arm is Arm.FEDERATED and (
            self.bench.plan.outside or self.study.out_of_domain
        )
        named = self.key.model_copy(update=key)
        return RunBuilder(named, self.study, split_key(self.seed), every_ood_score=bool(wanted))

    def federation(self, sites: Mapping[str, Divided]) -> Federated:
        """Its model is trained only if no variant, and no earlier attempt, has trained it."""
        if self.key.arm is Arm.POOLED:
            tables, roles = {POOL: _pooled_table(sites)}, {}
        else:
            tables = {name: site.table for name, site in sites.items()}
            roles = {name: site.role for name, site in sites.items() if site.role is Role.PREDICT}
        paths = model_paths(self.bench, self.key, sites)
        known = next((load_document(path, Trained) for path in paths[::-1] if path.exists()), None)
        federated = federate(
            tables,
            self.study,
            self.bench.features(self.variant),
            roles=roles,
            seed=self.seed,
            scratch=self.bench.scratch,
            known=known,
        )
        for path, model in zip(paths, (federated.unfiltered, federated.trained), strict=True):
            if not path.exists():
                save_document(path, model)
        return federated

    def patients(self, site: Divided) -> Patients:
        return self.bench.patients(self.variant, site.cohort)

    def score(self, builder: RunBuilder, federation: Federated) -> None:
        builder.fitted = federation.fitted
        for name, pipeline in federation.pipelines.items():
            site = self.sites[name]
            builder.score(site, pipeline, self.patients(site), federation.adaptations[name])


def federated(repeat: Repeat) -> Iterator[Run]:
    builder, federation = repeat.builder(), repeat.federation(repeat.sites)
    repeat.score(builder, federation)
    if outside := repeat.bench.outside(repeat.variant):
        for name, pipeline in federation.pipelines.items():
            builder.score_outside(name, pipeline, outside)
    yield builder.run(federation.cost)


def pooled(repeat: Repeat) -> Iterator[Run]:
    """One model that knows no hospital. Each still has its own gate and thresholds."""
    builder, federation = repeat.builder(), repeat.federation(repeat.sites)
    builder.fitted = federation.fitted
    for site in repeat.sites.values():
        builder.score(site, federation.pipelines[POOL], repeat.patients(site))
    yield builder.run(federation.cost)


def _pooled_table(sites: Mapping[str, Divided]) -> pd.DataFrame:
    """Its ids sort by site, as the packed features do. Hospitals calibrate apart, later."""
    tables = []
    for number, site in enumerate(sites.values()):
        table = site.table
        tables.append(
            table.assign(
                patient=f"{number:04} " + table["patient"],
                site=POOL,
                split=table["split"].replace("", Split.TEST.value),
            )
        )
    return pd.concat(tables, ignore_index=True)


def alone(repeat: Repeat) -> Iterator[Run]:
    builder, costs = repeat.builder(), []
    for name, site in repeat.sites.items():
        if reason := why_untrainable({name: site}, repeat.classes):
            builder.skipped[name] = reason
            continue
        federation = repeat.federation({name: site})
        repeat.score(builder, federation)
        costs.append(federation.cost)
    yield builder.run(
        Cost(
            training_seconds=sum(cost.training_seconds for cost in costs),
            adapting_seconds=sum(cost.adapting_seconds for cost in costs),
            weights=max((cost.weights for cost in costs), default=0),
        )
    )


def hospital_only(repeat: Repeat) -> Iterator[Run]:
    """What knowing the hospital is worth. A site that does not train gets the federation's mix."""
    builder = repeat.builder()
    counts = {name: site.counts(repeat.classes, Split.TRAIN) for name, site in repeat.sites.items()}
    overall = np.sum(list(counts.values()), axis=0)
    for name, site in repeat.sites.items():
        mix = (counts[name] if counts[name].any() else overall) + PSEUDO_COUNT
        rows = site.measured
        probabilities = np.tile(mix / mix.sum(), (len(rows), 1))
        scores = cohort_scores(site.cohort, rows, repeat.study, builder.split_key, probabilities)
        builder.add(site, scores, {})
    yield builder.run()
