"""The worklist's pages over HTTP, at a site with few and with many synthetic cases.

python -m tests.bench.worklist 500 50000
"""

import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import sitecal
from sitecal.demo.hospitals import CLASSES
from sitecal_client.daily.audit import audit_queue
from sitecal_client.daily.diagnoses import record_diagnoses
from tests.client.daily.ward import Ward, later_patients
from tests.client.worklist.scenes import worklist
from tests.small_study import QUICK, write_cohort

DISTINCT = 250
REPEATS = 31
MOST_SLOWDOWN = 2
AFRESH = "Figures, just after a diagnosis"
PAGES = {
    "First page": "/",
    "Last page": "/?page=last",
    "Referred only": "/?show=refer",
    "By patient": "/?sort=patient&descending=false",
    "By highest probability": "/?sort=confidence",
    "By distance": "/?sort=ood_score",
    "Search that 100 match": "/?search=p001",
    "The same, referred only": "/?search=p001&show=refer",
    "Search that all match": "/?search=p",
    "A case": "/cases/{case}",
    "Audit queue": "/audit",
    "Drift": "/drift",
    "Figures": "/figures",
    AFRESH: "/figures",
}


def fill(ward, cases, parent):
    """Through the real watcher. A tenth are audited, and all but 50 of those are diagnosed."""
    ward.set(watch__audit_share=0.1)
    labels = [ward.scan(f"../{number}") for number in range(DISTINCT)]
    for number in range(DISTINCT):
        os.utime(parent / f"{number}.h5", (0, 0))  # so that they arrive in the list's order
    rng = random.Random(0)
    for number in range(cases):
        patient, drawn = f"p{number:05}", rng.randrange(DISTINCT)
        (ward.features / f"s{number}.h5").hardlink_to(parent / f"{drawn}.h5")
        ward.rows.append((patient, f"s{number}"))
        ward.truth[patient] = labels[drawn]
    ward.save_list()
    ward.settle()
    answered = [case.patient for case in audit_queue(ward.store, limit=None)][:-50]
    if answered:
        record_diagnoses(ward.store, {name: ward.truth[name] for name in answered}, actor="bench")


def timed(person, path):
    """Milliseconds by the processor, for server and client together, and by the clock."""
    processor, clock = time.process_time(), time.perf_counter()
    person.get(path).raise_for_status()
    return 1000 * (time.process_time() - processor), 1000 * (time.perf_counter() - clock)


def compare(sites):
    """Each site in turn, so that other work on the machine falls on both alike."""
    slowest = 0
    print("page: processor ms, few and many (ratio); clock ms likewise; processor ms at first")
    for what, path in PAGES.items():
        times = defaultdict(list)
        for turn in range(1 + REPEATS):
            for number, (person, store, case) in enumerate(sites):
                if what == AFRESH:
                    given = {audit_queue(store)[0].patient: CLASSES[turn % len(CLASSES)]}
                    record_diagnoses(store, given, actor="bench")
                times[number].append(timed(person, path.format(case=case)))
        parts = []
        for kind in (0, 1):
            few, many = (statistics.median(t[kind] for t in own[1:]) for own in times.values())
            parts.append(f"{few:.1f}, {many:.1f} ({many / few:.2f})")
            slowest = max(slowest, many / few)
        first = ", ".join(f"{own[0][0]:.0f}" for own in times.values())
        print(f"{what}: {'; '.join(parts)}; {first}", flush=True)
    return slowest


def main():
    few, many = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        root = Path(scratch)
        study = sitecal.simulate(*write_cohort(root / "cohort"), root / "study", settings=QUICK)
        patients, sites = later_patients(root / "later"), []
        for name, cases in (("few", few), ("many", many)):
            ward = Ward(study.sites["North"], root / name, patients)
            fill(ward, cases, root / name)
            ward.restart()  # or the collector would walk the watcher's memory of every case
            case = next(found for p, _ in ward.rows if (found := ward.case(p)).prediction)
            sites.append((stack.enter_context(worklist(ward.folder)), ward.store, case.id))
        if compare([(site.person(), *rest) for site, *rest in sites]) > MOST_SLOWDOWN:
            sys.exit(f"A page is more than {MOST_SLOWDOWN} times as slow.")


if __name__ == "__main__":
    main()
