"""The work that is left. A job trains one model, and makes every run that rests on it."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sitecal.validation.dividing import Divided
from sitecal.validation.materials import Bench
from sitecal.validation.plan import Arm
from sitecal.validation.runs import RunKey, run_keys, run_path
from sitecal.validation.variants import digest, training_fingerprints
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.roles import FEWEST_TO_TRAIN, Split

MODELS = "models"


class Job(Record):
    # A left-out hospital's key has no condition: its runs are made together.
    keys: tuple[RunKey, ...]


class News(Record):
    """A worker's word on each of a job's keys."""

    error: str | None = None


def pending_jobs(bench: Bench) -> list[Job]:
    plan = bench.plan
    missing = (key for key in run_keys(plan) if not run_path(bench.out, plan, key).exists())
    whole = dict.fromkeys(key.model_copy(update={"condition": None}) for key in missing)
    jobs = defaultdict(list)
    for key in sorted(whole, key=lambda key: (key.repeat, key.left_out or "")):
        divided = bench.divided(key.repeat)
        if reason := why_untrainable(divided, len(plan.study.classes)):
            raise SitecalError(
                f"Repeat {key.repeat + 1} cannot train. {reason} By default a site trains with "
                f"{FEWEST_TO_TRAIN} labelled patients or more. Add patients, check any supplied "
                'splits, or use --role "SITE=train".'
            )
        if all(np.all(own.splits[own.measured] == Split.TUNE) for own in divided.values()):
            raise SitecalError(
                f"Repeat {key.repeat + 1} holds out no labelled patient, so nothing could be "
                "measured. Add test patients to its split."
            )
        # Leaving out a site that does not train leaves the federation's own model.
        sites = {site: own for site, own in divided.items() if site != key.left_out}
        arm = Arm.FEDERATED if key.arm is Arm.LEFT_OUT else key.arm
        jobs[arm, model_paths(bench, key, sites)[0]].append(key)
    return [Job(keys=tuple(keys)) for keys in jobs.values()]


def model_paths(bench: Bench, key: RunKey, sites: Mapping[str, Divided]) -> list[Path]:
    """Of the model as first trained, and with its tile filter. Without one, they are the same."""
    training = [site for site, own in sites.items() if Split.TRAIN in own.splits]
    name = f"{digest(training, key.arm is Arm.POOLED)[:12]}.json"
    fingerprints = training_fingerprints(bench.plan.variant(key.variant))
    return [bench.out / MODELS / one / str(key.repeat) / name for one in fingerprints]


def why_untrainable(sites: Mapping[str, Divided], classes: int) -> str | None:
    counts = [own.counts(classes, Split.TRAIN) for own in sites.values()]
    present = sum(any(own[label] for own in counts) for label in range(classes))
    if present == 0:
        return "There are no training patients."
    return "The training patients are all of one class." if present == 1 else None
