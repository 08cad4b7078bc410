"""Stored runs: every scored patient of one trained model. Reports are drawn from these alone."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from sitecal.validation.plan import Arm, Plan
from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_server.rounds.schedule import Schedule
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.conformal.tuning import Tuning
from sitecal_shared.errors import SitecalError
from sitecal_shared.extraction import FeatureSpace
from sitecal_shared.record import Record
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import Role
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.study import Study

RUNS = "runs"
PROBABILITY_PREFIX = "p:"
OOD_PREFIX = "ood:"
OUTSIDE = "outside"  # the split of an outside cohort's patients
VARIANCE, EMBEDDING = "intervention_variance", "embedding"
BATCH, ON_ARRIVAL = "batch", "on_arrival:"
MEASURES = ("ood", "epistemic", "aleatoric", "noise")
_FACTS = b"sitecal"


class Condition(StrEnum):
    """What one model, trained without a hospital, was measured on."""

    OTHERS = "others"  # the sites that trained it, none of which adapts
    UNADAPTED = "unadapted"
    ADAPTED = "adapted"  # without labels, if the guard agreed
    UNGUARDED = "unguarded"  # without labels, whatever the guard said
    LABELLED = "labelled"  # with a few labelled patients, if the guard agreed
    LABELLED_UNGUARDED = "labelled-unguarded"


class RunKey(Record):
    variant: str
    repeat: int  # from 0
    arm: Arm
    left_out: str | None = None
    condition: Condition | None = None


class SiteFacts(Record):
    role: Role
    tuning: Tuning  # its gate, and all else that its tuning patients fix
    adaptation: AdaptationOutcome | None = None  # None where none was tried


class Cost(Record):
    """Seconds of processor time. Variants that share a trained model each state its cost."""

    training_seconds: float = 0
    adapting_seconds: float = 0
    scoring_seconds: float = 0  # for all of the run's patients
    weights: int = 0


class Fitted(Record):
    """What the study's settings came to, for one model."""

    space: FeatureSpace
    widths: dict[str, int]  # of the head's layers, by their keys under [model]
    weights: int
    schedule: Schedule
    dropped: float | None  # the share of tuning patients' tiles that were eliminated


class RunFacts(Record):
    sites: dict[str, SiteFacts]
    cost: Cost = Cost()
    fitted: Fitted | None = None  # of its last model, where sites trained alone
    skipped: dict[str, str] = Field(default_factory=dict)  # sites without scores, and why
    stream_accuracies: tuple[float, ...] = ()  # at a left-out hospital, after each batch


@dataclass(frozen=True, eq=False)
class Run:
    """`patients` has a row for each patient whom a site scored and did not train on.

    site, patient    an outside patient has a row at every site
    split            calibrate: held out, to be divided into calibration and test patients
                     test: supplied as such, so never calibrates
                     tune: for choosing settings, and never for measuring
                     predict: measured, but cannot calibrate, and has no guarantee
                     outside: from the outside cohort
    label            a class's index, or OUT_OF_DOMAIN
    p:CLASS, ood, epistemic, aleatoric, noise    as in `Scores`
    ood:SCORE        the out-of-domain scores at hand, of which `ood` is the study's
    group:GROUP      an index in `Study.levels(GROUP)`

    Some runs have these too, for a sample of their patients:

    intervention_variance    of their probabilities, under interventions on style
    batch, on_arrival:label, on_arrival:entropy    in a left-out hospital's stream
    embedding        their mean one, through any adapter
    """

    key: RunKey
    facts: RunFacts
    patients: pd.DataFrame


def scores_of(patients: pd.DataFrame, study: Study) -> Scores:
    """From any rows of a run."""
    group = study.calibration.group
    labels = patients["label"].to_numpy(np.int64)
    return Scores(
        probabilities=patients[[PROBABILITY_PREFIX + name for name in study.classes]].to_numpy(),
        labels=labels,
        level=patients[GROUP_PREFIX + group].to_numpy(np.int64) if group else np.zeros_like(labels),
        **{name: patients[name].to_numpy() for name in MEASURES},
    )


def run_keys(plan: Plan) -> Iterator[RunKey]:
    """Every run of a finished study. One that could not be made is stored with no patients."""
    for variant in plan.variants:
        for repeat in range(plan.design.repeats):
            for arm in variant.arms:
                key = RunKey(variant=variant.name, repeat=repeat, arm=arm)
                if arm is not Arm.LEFT_OUT:
                    yield key
                    continue
                for site in plan.hospitals:
                    for condition in Condition:
                        yield key.model_copy(update={"left_out": site, "condition": condition})


def run_path(out: Path, plan: Plan, key: RunKey) -> Path:
    """Named by what made it, so that runs of other settings or data are never taken for it."""
    name = str(key.arm)
    if key.left_out is not None:
        name += f"-{hashlib.sha256(key.left_out.encode()).hexdigest()[:8]}-{key.condition}"
    return out / RUNS / plan.variant(key.variant).fingerprint / str(key.repeat) / f"{name}.parquet"


def save_run(out: Path, plan: Plan, run: Run) -> None:
    table = pa.Table.from_pandas(run.patients, preserve_index=False)
    file = io.BytesIO()
    pq.write_table(table.replace_schema_metadata({_FACTS: run.facts.model_dump_json()}), file)
    write_bytes(run_path(out, plan, run.key), file.getvalue())


def load_run(out: Path, plan: Plan, key: RunKey) -> Run:
    path = run_path(out, plan, key)
    try:
        table = pq.ParquetFile(path).read(use_threads=False)
        facts = RunFacts.model_validate_json(table.schema.metadata[_FACTS])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SitecalError(
            f"{path} is missing or damaged. Remove it, and run the same command again."
        ) from error
    return Run(key, facts, table.to_pandas(use_threads=False))


def load_runs(
    out: Path, plan: Plan, *, variant: str | None = None, arm: Arm | None = None
) -> Iterator[Run]:
    """In order of variant, repeat and arm, one at a time."""
    for key in run_keys(plan):
        if variant in (None, key.variant) and arm in (None, key.arm):
            yield load_run(out, plan, key)
