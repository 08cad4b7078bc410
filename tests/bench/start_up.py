"""Whole commands that need no model, beside importing torch.

python -m tests.bench.start_up
"""

import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.deploy.test_calibrate import predictions

RUNS = 5
SITECAL = Path(sys.executable).with_name("sitecal")


def seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, times = Path(name), {}
        table = folder / "table.csv"
        predictions(150).to_csv(table, index=False)
        for run in range(RUNS):
            out = folder / str(run)
            using = ["--using", out, "--out", folder / "sets.csv"]
            for what, command in {
                "import torch": [sys.executable, "-c", "import torch"],
                "--help": [SITECAL, "--help"],
                "plan": [SITECAL, "plan", "--mix", "A=6,B=3,C=1"],
                "calibrate": [SITECAL, "calibrate", table, "--out", out],
                "calibrate --using": [SITECAL, "calibrate", table, *using],
            }.items():
                times.setdefault(what, []).append(seconds(*command))
    for what, own in times.items():
        print(f"{what:20}{statistics.median(own):.2f} s of processor time")


if __name__ == "__main__":
    main()
