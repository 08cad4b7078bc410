"""Time and memory against the number of sites: `python -m tests.bench.scale`.

Every site has the same number of synthetic patients, so ten times the sites is ten times the data.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from sitecal.demo.hospitals import Hospital, write_hospitals
from tests.small_study import QUICK

PATIENTS = 70
MOST_GROWTH = 12  # for ten times the sites


def write_cohort(folder, sites):
    alike = {"class_mix": (0.4, 0.3, 0.3), "style": 2.0, "ambiguity": 0.7}
    return write_hospitals(
        folder, tuple(Hospital(f"Site {n:03}", PATIENTS, **alike) for n in range(sites))
    )


def memory_mib(pid, field="VmHWM"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def round_seconds(events):
    """The median, from the times at which a study said what it was doing."""
    return statistics.median(
        end - start for (start, doing), (end, _) in pairwise(events) if doing.startswith("Training")
    )


def over_the_network(root, sites):
    """From the study's start to its end, by the coordinator's log. Start-up is left out."""
    from tests.faults.harness import COORDINATOR, deployment

    with deployment(root, write_cohort(root / "cohort", sites), None, relayed=False) as d:
        d.submit()
        d.start()
        d.wait("every offer", lambda: all(d.status()["approvals"].values()))
        pids = {name: process.pid for name, process in d.processes.items()}
        idle = {name: cpu_seconds(pid) for name, pid in pids.items()}
        d.approve()
        assert len(d.finish()) == sites
        cpu = {name: cpu_seconds(pid) - idle[name] for name, pid in pids.items()}
        events = [
            (datetime.fromisoformat(event["time"]).timestamp(), event["message"])
            for event in map(json.loads, d.log(COORDINATOR).splitlines())
            if "study" in event
        ]
        times = {doing: moment for moment, doing in events}
        return {
            "seconds": times["Finished a study."] - times["Started a study."],
            "seconds a round": round_seconds(events),
            "CPU seconds": sum(cpu.values()),
            "coordinator's CPU seconds": cpu[COORDINATOR],
            "coordinator's MiB": memory_mib(pids[COORDINATOR]),
            "largest site's MiB": max(memory_mib(pids[name]) for name in d.sites),
        }


def simulated(root, sites):
    """`simulate`, report included, after a small one that loads what a first call loads."""
    import sitecal

    sitecal.simulate(*write_cohort(root / "small", 2), root / "warm", settings=QUICK)
    cohort, events = write_cohort(root / "cohort", sites), []
    start, cpu = time.monotonic(), time.process_time()
    found = sitecal.simulate(
        *cohort,
        root / "out",
        settings=QUICK,
        progress=lambda doing, done: events.append((time.process_time(), doing)),
    )
    assert len(found.results.training.sites) == sites
    return {
        "seconds": time.monotonic() - start,
        "CPU seconds": time.process_time() - cpu,
        "CPU seconds a round": round_seconds(events),
        "steps a round": found.results.training.steps,
        "MiB": memory_mib(os.getpid()),
    }


def in_one_process(root, sites):
    """A new one each time, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(simulated, root, sites).result()


def measure(way, counts):
    rows = {}
    for sites in counts:
        with tempfile.TemporaryDirectory() as scratch:
            rows[sites] = way(Path(scratch), sites)
        figures = ", ".join(f"{value:.4g} {name}" for name, value in rows[sites].items())
        print(
            f"{way.__name__}, {sites} sites: {figures}; load {os.getloadavg()[0]:.1f}", flush=True
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--daemons", type=int, nargs="*", default=[3, 10, 20], metavar="SITES")
    parser.add_argument("--simulated", type=int, nargs="*", default=[10, 30, 100], metavar="SITES")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    measure(over_the_network, options.daemons)
    rows = measure(in_one_process, options.simulated)
    if {10, 100} <= rows.keys():
        # Other work stretches wall time, and a round among 10 sites is too short to time well.
        judged = "CPU seconds", "MiB"
        growth = {name: rows[100][name] / rows[10][name] for name in judged}
        print("From 10 to 100 sites:", ", ".join(f"{x:.1f}x the {n}" for n, x in growth.items()))
        sys.exit(max(growth.values()) > MOST_GROWTH)


if __name__ == "__main__":
    main()
