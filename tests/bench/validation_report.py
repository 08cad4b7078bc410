"""Time and memory to write a validation's report, from synthetic scores."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from sitecal.validation.plan import Arm
from sitecal.validation.report.write import write_report
from sitecal_shared.study import Study
from tests.deploy.validation.made_up import Site, store

SKILLS = {Arm.FEDERATED: 1, Arm.POOLED: 1.02, Arm.ALONE: 0.9, Arm.HOSPITAL_ONLY: 0.1}


def with_tuning(_, rows):
    return rows.assign(split=np.where(np.arange(len(rows)) % 10 < 3, "tune", "calibrate"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"patients": 900, "sites": 8, "classes": 3, "repeats": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    size = parser.parse_args()
    shares = np.geomspace(1, 10, size.sites)
    counts = (size.patients * shares / shares.sum()).round().astype(int)
    sites = {f"Site {i}": Site(n, 3 + i % 5 / 4, held_out=0.5) for i, n in enumerate(counts)}
    study = Study(classes=[f"Class {i}" for i in range(size.classes)], groups={"sex": ("f", "m")})
    design = {"repeats": size.repeats, "splits": 500, "alphas": (0.1, 0.05, 0.01)}
    with tempfile.TemporaryDirectory() as folder:
        store(Path(folder), sites, study=study, skills=SKILLS, edit=with_tuning, **design)
        start = time.process_time()
        write_report(Path(folder), lambda *_: None)
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{seconds:.0f} processor seconds, {peak:.0f} MB at most")


if __name__ == "__main__":
    main()
