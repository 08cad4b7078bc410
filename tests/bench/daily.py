"""The watcher and the case list, at a site with few and with many synthetic cases.

python -m tests.bench.daily 500 50000
"""

import os
import random
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import sitecal
from sitecal_client.daily.cases import CaseQuery, list_cases
from sitecal_client.daily.erasure.forget import forget
from sitecal_client.daily.metrics import DailyCollector
from tests.client.daily.ward import Ward, later_patients
from tests.small_study import QUICK, write_cohort

DISTINCT = 250


def report(what, work, repeats=1):
    """Processor time, which other work on the machine disturbs less than the clock."""
    spent = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        spent.append(time.process_time() - start)
    print(f"  {what}: {statistics.median(spent) * 1000:,.1f} ms", flush=True)


def measure(ward, cases, parent):
    ward.set(watch__audit_share=0.1)
    for number in range(DISTINCT):
        ward.scan(f"../{number}")
        os.utime(parent / f"{number}.h5", (0, 0))  # so that they arrive in the list's order
    rng = random.Random(0)
    for number in range(cases):
        (ward.features / f"s{number}.h5").hardlink_to(parent / f"{rng.randrange(DISTINCT)}.h5")
        ward.rows.append((f"p{number:05}", f"s{number}"))
    ward.save_list()
    report("predict them all", ward.settle)
    report("a pass with nothing new", ward.watcher.look, 5)
    report("two passes that take in one patient", partial(ward.arrive, 1))
    ward.restart()
    report("the first pass after a restart", ward.watcher.look)
    queries = {
        "the first page": CaseQuery(),
        "a later page, filtered and sorted": CaseQuery(
            decision="refer", order="confidence", descending=False, after="[0.3, 0]"
        ),
        "a search that 100 match": CaseQuery(search="p001"),
        "a search that all match": CaseQuery(search="p"),
    }
    for what, query in queries.items():
        report(what, partial(list_cases, ward.store, query), 21)
    collector = DailyCollector(ward.folder)
    report("metrics", lambda: list(collector.collect()), 5)
    report("export", ward.table)
    report("forget", partial(forget, ward.store, "p00007"))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        study = sitecal.simulate(*write_cohort(root / "cohort"), root / "study", settings=QUICK)
        patients = later_patients(root / "later")
        for cases in sys.argv[1:]:
            print(f"{int(cases):,} cases")
            measure(Ward(study.sites["North"], root / cases, patients), int(cases), root / cases)


if __name__ == "__main__":
    main()
