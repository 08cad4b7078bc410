"""A copy of the source, with the examples of docs/extending.md added as that page says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("shared", "client", "server", "deploy")


def extend(copy):
    """The files that were written."""
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / package)
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```(python|diff)\n(?:#|---) (\S+)\n(.*?)```", page, re.DOTALL)
    for kind, name, text in blocks:
        if kind == "diff":
            (registry,) = re.findall(r"^ (.*\n)", text, re.MULTILINE)
            before, after = (copy / name).read_text(encoding="utf-8").split(f"\n{registry}")
            text = before + "\n" + re.sub(r"^[ +]", "", text, flags=re.MULTILINE) + after
        (copy / name).write_text(text, encoding="utf-8")
    return [name for _, name, _ in blocks]


def run_in(copy, code, *arguments):
    paths = os.pathsep.join(str(copy / package) for package in PACKAGES)
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=copy, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
