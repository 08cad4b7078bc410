"""A study's outputs, and their keeping when its folder is asked for something else."""

import logging
import shutil
from itertools import count
from pathlib import Path

from sitecal.validation.manifest import MANIFEST
from sitecal.validation.plan import PLAN

log = logging.getLogger("sitecal")

REPORT, RESULTS, COHORT, METHODS = "report.html", "results.csv", "cohort.csv", "methods.txt"
FIGURES, EARLIER = "figures", "earlier"
_FINDINGS = (REPORT, RESULTS, COHORT, METHODS)


def keep_earlier(out: Path) -> None:
    """Copied whole before anything is removed, so an interruption loses nothing."""
    draft = out / EARLIER / ".copying"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for path in (out / name for name in (*_FINDINGS, MANIFEST, PLAN, FIGURES)):
        if path.exists():
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, draft / path.name)
    folders = (out / EARLIER / str(number) for number in count(1))
    kept = draft.rename(next(folder for folder in folders if not folder.exists()))
    # They would pass for the new plan's.
    for name in _FINDINGS:
        (out / name).unlink(missing_ok=True)
    log.warning("This command differs from the last, whose outputs are kept in %s.", kept)
