"""What eliminating ambiguous tiles gains on tuning patients, and what it costs on large bags.

python -m tests.bench.elimination real [--seeds 10 11]     (needs SITECAL_TEST_DATA)
python -m tests.bench.elimination large [--patients 72]
"""

import argparse
import os
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import sitecal
from sitecal.simulation.folders import approved_proposal, create_sites, tables_by_site
from sitecal_client.cases.table import read_cases
from sitecal_server.checkpoint import InMemory
from sitecal_server.rounds.study import freeze_pipelines
from sitecal_shared.study import Study
from tests.bench import large_bags
from tests.small_study import direct_link

VARIANTS = {
    "none": {},
    "proxy": {"method": "proxy"},
    "paper": {"method": "proxy", "proxy": "network", "rule": "quantile"},
    "clusters": {"method": "clusters", "share": 0.4},
}


class Tuned(BaseException):
    pass


class UntilTuned(InMemory):
    """No calibration or test patient is ever scored."""

    def save(self, checkpoint):
        super().save(checkpoint)
        if checkpoint.temperature_losses is not None:
            raise Tuned


def real(data, seed, scratch):
    """The variants share the head that was trained on every tile."""
    cases = read_cases(data / "cases.csv", groups=[])
    tables, trained = tables_by_site(cases), None
    folders = create_sites(scratch, tables, features=data / "features", roles={}, seed=seed)
    for name, settings in VARIANTS.items():
        classes = sorted(set(cases["label"]))
        study = Study(classes=classes, elimination=settings, adaptation={"method": "none"})
        proposal, checkpoints = approved_proposal(folders, study, seed=seed), UntilTuned()
        if trained:
            untuned = {"work": proposal.work, "temperature_losses": None}
            checkpoints.save(trained.model_copy(update=untuned))
        with suppress(Tuned):
            freeze_pipelines(direct_link(folders, masked=False), proposal, checkpoints)
        known = checkpoints.load()
        trained = trained or known
        line = f"{data.name} {seed} {name}: final loss {known.temperature_losses.min():.4f}"
        if known.elimination and (found := known.elimination.results):
            trials = (f"{trial.tuning_loss:.4f} ({trial.dropped:.0%})" for trial in found.trials)
            line += f"; share {found.share}; balanced loss by share {' '.join(trials)}"
        print(line, flush=True)


def large(patients, scratch):
    """Training is cut to one step, so that the rest can be seen."""
    large_bags.WIDTH = 1024
    (features := scratch / "features").mkdir()
    cases = large_bags.write_cohort(features, patients, 12_000)
    roles = {str(site): "train" for site in range(large_bags.SITES)}
    short = {"training.rounds": 1, "training.steps": 1, "adaptation.method": "none"}
    for method in ("none", "proxy", "clusters"):
        settings = short | {"elimination.method": method, "elimination.share": 0.6}
        start = time.process_time()
        study = sitecal.simulate(cases, features, scratch / method, settings=settings, roles=roles)
        cost = time.process_time() - start
        print(f"{method}: {cost:.1f} s of CPU; {study.results.elimination}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["real", "large"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11])
    parser.add_argument("--patients", type=int, default=72)
    given = parser.parse_args()
    if given.part == "large":
        with TemporaryDirectory() as scratch:
            large(given.patients, Path(scratch))
        return
    for seed in given.seeds:
        for cohort in ("kidney", "lung"):
            with TemporaryDirectory() as scratch:
                real(Path(os.environ["SITECAL_TEST_DATA"], cohort), seed, Path(scratch))


if __name__ == "__main__":
    main()
