"""`sitecal simulate` on 11,000 synthetic slides and on a tenth of them, under a cap on memory.

python -m tests.bench.large_study FOLDER [--tiles 8] [--sizes tenth] [--set KEY=VALUE] [--keep]

FOLDER keeps the cohort (20 GB) for later runs. A study's output takes as much again.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from tests.bench.memory_cap import run_capped

MOST_GROWTH = 12
COLUMNS = ("seconds", "CPU seconds", "peak GB", "GB read")


def own_gigabytes(file, *fields, unit=1):
    rows = dict(line.split(":") for line in Path("/proc/self", file).read_text().splitlines())
    return sum(int(rows[field].split()[0]) for field in fields if field in rows) * unit / 1e9


class Stages:
    """Prints a row as each stage ends. The peak leaves out mapped files, which can be dropped."""

    def __init__(self):
        self.name, self.rows, self.peak = "Starting", [], 0.0
        self.began = time.monotonic(), 0.0, 0.0
        print(f"{'':32}", *(f"{column:>12}" for column in COLUMNS), flush=True)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        while True:
            held = own_gigabytes("status", "RssAnon", "RssShmem", unit=1024)
            self.peak = max(self.peak, held)
            time.sleep(0.05)

    def enter(self, name):
        if name != self.name:
            now = time.monotonic(), time.process_time(), own_gigabytes("io", "read_bytes")
            wall, cpu, read = (end - start for start, end in zip(self.began, now, strict=True))
            self.rows.append((wall, cpu, self.peak, read))
            self._print(self.name, self.rows[-1])
            self.name, self.began, self.peak = name, now, 0.0

    def total(self):
        self.enter("")
        wall, cpu, peak, read = zip(*self.rows, strict=True)
        total = sum(wall), sum(cpu), max(peak), sum(read)
        self._print("In all", total)
        return dict(zip(COLUMNS, total, strict=True))

    def _print(self, name, row):
        print(f"{name:32}", *(f"{value:12.2f}" for value in row), flush=True)


def timed_command(figures, *arguments):
    """The child: the real command, with the table of stages in place of its progress bar."""
    stages = Stages()
    from sitecal.cli import main, study

    @contextmanager
    def progress_bar():
        yield lambda doing, done: stages.enter(doing.partition(",")[0])

    study.progress_bar = progress_bar
    sys.argv[1:] = arguments
    try:
        main.main()
    finally:
        Path(figures).write_text(json.dumps(stages.total()))


def forget_cached(features):
    """Pages that are cached already would not count against the cap."""
    for path in features.iterdir():
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(size, given):
    folder = given.folder
    out, figures = folder / f"{size}-study", folder / f"{size}-figures.json"
    shutil.rmtree(out, ignore_errors=True)
    forget_cached(folder / "features")
    print(f"\nThe {size}", flush=True)
    child = "import sys, tests.bench.large_study as bench; bench.timed_command(*sys.argv[1:])"
    command = [sys.executable, "-c", child, figures, "simulate", "--out", out]
    command += ["--cases", folder / f"{size}.csv", "--features", folder / "features"]
    command += [f"--set={change}" for change in given.set]
    if status := run_capped(command, int(given.cap * 1e9)):
        sys.exit(f"The {size} ended with status {status}.")
    written = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    print(f"{written / 1e9:.2f} GB in {out}")
    if not given.keep:
        for bags in out.glob("sites/*/bags"):
            shutil.rmtree(bags)
    return json.loads(figures.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tiles", type=int, help="the mean bag of a new cohort, for a small one")
    parser.add_argument("--sizes", nargs="*", default=["tenth", "whole"], metavar="tenth|whole")
    parser.add_argument("--cap", type=float, default=8, metavar="GB")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--keep", action="store_true", help="keep the studies' copies of the bags")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cgroup is removed
    if not (given.folder / "whole.csv").exists():
        from tests.bench.large_cohort import TILES, write_cohort

        write_cohort(given.folder, given.tiles or TILES)
    found = {size: measure(size, given) for size in given.sizes}
    if {"tenth", "whole"} <= found.keys():
        growth = {name: found["whole"][name] / found["tenth"][name] for name in COLUMNS[:3]}
        print("From the tenth:", ", ".join(f"{x:.1f}x the {n}" for n, x in growth.items()))
        sys.exit(max(growth.values()) > MOST_GROWTH)


if __name__ == "__main__":
    main()
