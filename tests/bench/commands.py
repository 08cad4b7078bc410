"""Every command and public function, on a small and a large synthetic input. Prints Markdown.

python -m tests.bench.commands [--sizes small] [--jobs calibrating] [--keep FOLDER]

It fails if a command was missed, or if `--help` or `calibrate` is slower than importing torch.
"""

import argparse
import compileall
import inspect
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import sitecal
from sitecal.cli.main import app
from tests.bench.commands_inputs import SIZES
from tests.bench.commands_jobs import JOBS, TORCH
from tests.bench.commands_stopwatch import Stopwatch


def commands(command, words=()):
    if not hasattr(command, "commands"):
        yield " ".join(words)
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*words, name))


def functions():
    """Inherited methods, which are pydantic's or Python's, are left out."""
    for name in sitecal.__all__:
        if inspect.isfunction(public := getattr(sitecal, name)):
            yield f"{name}()"
        elif public.__module__.startswith("sitecal."):
            own = (method for method in vars(public) if not method.startswith("_"))
            yield from (f"{name}.{m}()" for m in own if callable(getattr(public, m)))


def time_job(job, size, folder):
    folder.mkdir(parents=True)
    JOBS[job](watch := Stopwatch(), SIZES[size], folder)
    return watch


def print_table(watches):
    imports = {name: own for watch in watches.values() for name, own in watch.imports.items()}
    print("| | " + " | ".join(watches) + " | Slow imports |\n" + "|---" * (len(watches) + 2) + "|")
    for name, libraries in sorted(imports.items(), key=lambda row: ("()" in row[0], row[0])):
        seconds = (watch.seconds.get(name) for watch in watches.values())
        cells = ("" if spent is None else f"{spent:.2f}" for spent in seconds)
        print(f"| `{name}` | {' | '.join(cells)} | {', '.join(libraries)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=list(SIZES))
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--keep", type=Path, help="a new folder for the inputs, to profile with")
    given = parser.parse_args()
    watches = {size: Stopwatch() for size in given.sizes}
    for part in ("shared", "client", "server", "deploy"):
        compileall.compile_dir(part, quiet=1)  # as installing does
    os.environ["OMP_NUM_THREADS"] = "1"  # idle threads would spin, and count as work
    pool = ProcessPoolExecutor(min(len(os.sched_getaffinity(0)), 4), get_context("spawn"))
    with TemporaryDirectory() as scratch, pool:
        root = Path(given.keep or scratch).absolute()
        tasks = list(product(given.jobs, given.sizes))
        running = [pool.submit(time_job, job, size, root / size / job) for job, size in tasks]
        for (_, size), done in zip(tasks, running, strict=True):
            watches[size].seconds |= done.result().seconds
            watches[size].imports |= done.result().imports
    print_table(watches)
    if (small := watches.get("small")) and set(given.jobs) == set(JOBS):
        timed = {name.partition(" --")[0] for name in small.seconds}
        if missed := {*commands(typer.main.get_command(app)), *functions()} - timed:
            sys.exit(f"Not timed: {', '.join(sorted(missed))}")
        if max(small.seconds["--help"], small.seconds["calibrate"]) > small.seconds[TORCH]:
            sys.exit("Starting is slower than importing torch.")


if __name__ == "__main__":
    main()
