"""The real command at each stated limit and past it, under a cap on memory and on CPU time.

python -m tests.bench.limits [--at [NAME...]] [--past [NAME...]] [--cap 4] [--seconds 600]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.limit_inputs import AT, PAST

REFUSED = 2
# It reads its own peak, since the one that its parent is told starts from the parent's.
CHILD = """
import atexit, resource, shutil
resource.setrlimit(resource.RLIMIT_DATA, ({bytes}, {bytes}))
resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
atexit.register(shutil.copyfile, "/proc/self/status", "status")
from sitecal.cli.main import main
main()
"""


def children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def peak_gigabytes(status):
    """Resident, with the libraries and any mapped features."""
    if not status.exists():
        return float("nan")
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def trial(side, name, given):
    write, limit = (AT[name], None) if side == "at" else PAST[name]
    child = CHILD.format(bytes=int(given.cap * 1e9), seconds=given.seconds)
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-c", child, *write(Path(folder)), "--out=out"]
        before, one_thread = children_seconds(), os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, cwd=folder, env=one_thread, capture_output=True, text=True)
        seconds, peak = children_seconds() - before, peak_gigabytes(Path(folder, "status"))
    said = " ".join(done.stderr.split())
    passed = done.returncode == REFUSED and limit in said if limit else done.returncode == 0
    failure = "" if passed else f"FAILED with status {done.returncode}:\n{done.stderr[-1500:]}"
    print(f"{side:5}{name:18}{seconds:8.1f} CPU s{peak:7.2f} GB", failure, flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at", nargs="*", choices=AT, metavar="NAME")
    parser.add_argument("--past", nargs="*", choices=PAST, metavar="NAME")
    parser.add_argument("--cap", type=float, default=4, metavar="GB")
    parser.add_argument("--seconds", type=int, default=600)
    given = parser.parse_args()
    sides = {"past": (given.past, PAST), "at": (given.at, AT)}
    chosen = {side: pair for side, pair in sides.items() if pair[0] is not None} or sides
    trials = [(side, name) for side, (names, every) in chosen.items() for name in names or every]
    failures = [one for one in trials if not trial(*one, given)]
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
