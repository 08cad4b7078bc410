"""Validation studies that run in the test's own process, and write no report."""

from pathlib import Path
from unittest import mock

import pandas as pd

from sitecal.validation import conducting, run
from sitecal.validation.worker import make_runs
from tests.small_study import QUICK

PLAIN = {
    "adaptation.method": "none",
    "adaptation.interventions": False,
    "adaptation.consistency_weight": 0,
}


def _run_here(bench, jobs, workers, progress):
    for job in jobs:
        for key in job.keys:
            make_runs(bench, key)


def _unreported(out, plan, progress):
    return run.Validation(plan, "", out / "report.html", out / "manifest.json")


def here(function, *arguments, **options):
    with (
        mock.patch.object(conducting, "run_jobs", _run_here),
        mock.patch.object(run, "_reported", _unreported),
    ):
        return function(*arguments, **options)


def validate(cases, features, out, *, settings=None, **options):
    options = {"repeats": 1, "compare": "federated", **options}
    return here(run.validate, cases, features, out, settings=QUICK | (settings or {}), **options)


def stamps(out):
    """Changes when a stored run or model is written again."""
    files = (path for name in ("runs", "models") for path in Path(out, name).rglob("*.*"))
    return {path: path.stat().st_mtime_ns for path in files}


def assert_same_scores(first, second):
    pd.testing.assert_frame_equal(first, second, check_exact=True)
