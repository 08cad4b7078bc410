"""The real command at each stated limit and past it, under a cap on memory and on CPU time.

python -m tests.bench.limits [--at [NAME...]] [--past [NAME...]] [--cap 4] [--seconds 600]
"""

import argparse
import os
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.limit_inputs import AT, PAST

REFUSED = 2


def write_input(side, name, folder):
    return (AT[name] if side == "at" else PAST[name][0])(folder)


def run_capped(arguments, folder, given):
    """The exit status, what it printed, and what it used."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (int(given.cap * 1e9),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (given.seconds,) * 2)

    with subprocess.Popen(
        [sys.executable, "-m", "sitecal", *arguments, "--out=out"],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=cap,
    ) as child:
        said = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    return os.waitstatus_to_exitcode(status), said, used


def trial(side, name, given):
    # Another process writes the input, since a child's peak starts from its parent's.
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        arguments = writer.submit(write_input, side, name, Path(folder)).result()
        writer.shutdown()
        status, said, used = run_capped(arguments, folder, given)
    passed = status == 0 if side == "at" else status == REFUSED and PAST[name][1] in said
    print(
        f"{side:5}{name:18}{used.ru_utime + used.ru_stime:8.1f} CPU s"
        f"{used.ru_maxrss * 1024 / 1e9:7.2f} GB",
        "" if passed else f"FAILED with status {status}:\n{said[-1500:]}",
        flush=True,
    )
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
    passed = [
        trial(side, name, given)
        for side, (names, every) in chosen.items()
        for name in names or every
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
