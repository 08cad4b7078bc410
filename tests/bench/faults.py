"""Run every fault scenario, or those named: `python -m tests.bench.faults [NAME ...]`."""

import argparse
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.faults import scenarios
from tests.faults.disk import CannotMount
from tests.faults.harness import FOURTH, THREE, deployment, write_cohort

FOUR = (*THREE, FOURTH.name)
# Its sites, and whether it must end in the releases of an undisturbed study among three.
SCENARIOS = {
    "site_killed_in_every_stage": (THREE, True),
    "coordinator_killed_in_every_stage": (THREE, True),
    "all_killed_at_work": (THREE, True),
    "largest_site_late": (THREE, True),
    "upload_reset": (THREE, True),
    "upload_lost_in_silence": (THREE, True),
    "site_disk_full": (THREE, True),
    "coordinator_disk_full": (THREE, True),
    "site_restored": (THREE, True),
    "coordinator_restored": (THREE, True),
    "site_dropped_before_training": (FOUR, True),
    "site_dropped_in_training": (FOUR, False),
}


def run_all(names, root):
    cohort, failures = write_cohort(root / "cohort"), 0

    def run(name, sites):
        with deployment(root / name, cohort, sites) as deployed:
            return getattr(scenarios, name)(deployed)

    expected = run("undisturbed", THREE)
    print(f"undisturbed: {expected}", flush=True)
    for name in names:
        (sites, same), start = SCENARIOS[name], time.monotonic()
        try:
            releases = run(name, sites)
            assert (releases == expected) == same, releases
            verdict = "the same releases" if same else "finished, with other releases"
        except CannotMount as reason:
            verdict = f"SKIPPED: {reason}"
        except Exception:
            verdict, failures = f"FAILED\n{traceback.format_exc()}", failures + 1
        print(f"{name} ({time.monotonic() - start:.0f} s): {verdict}", flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCENARIOS))
    parser.add_argument("--keep", type=Path, help="A new folder, to keep the logs and sites in.")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"no scenario is named {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).absolute()
        sys.exit(bool(run_all(options.names or SCENARIOS, root)))


if __name__ == "__main__":
    main()
