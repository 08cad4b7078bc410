"""Tables that can be read, and are probably not what was meant."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from sitecal.calibration.thresholds import SiteRows, Thresholds
from sitecal_client.cases.probabilities import Predicted
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.results import Results
from sitecal_shared.roles import Split

log = logging.getLogger("sitecal")

BELOW_CHANCE = 0.4


def refuse_unread_site(table: Predicted) -> None:
    """One threshold for several hospitals would be certified, and hold at none of them."""
    if column := table.unread_site:
        raise SitecalError(
            f"No column is called 'site', and {column!r} may name hospitals. If it does, give it "
            "as --site-column. To treat all rows as one site's, give --site-column ''."
        )


def require_calibration_patients(rows: pd.DataFrame) -> None:
    splits = rows["split"][rows["label"] != ""]
    if splits.empty:
        raise SitecalError(
            "No row has a label. Calibrate on labelled patients, then apply that with --using."
        )
    if not splits.isin(["", Split.CALIBRATE]).any():
        raise SitecalError(
            f"The split column marks every labelled patient as {listing(splits.unique())}, which "
            "leaves nobody to calibrate ('val' counts as 'tune'). Write 'calibrate' for patients "
            "who neither trained nor helped to choose the model. If that is all of them, give "
            "--split-column ''."
        )


def warn_if_suspect(results: Results) -> None:
    if not all(site.has_patient_ids for site in results.sites):
        log.warning(
            "The table names no patients, so each row counts as one. If a patient has several, "
            "give --patient-column or --cases."
        )
    if (alpha := results.study.calibration.alpha) > 0.5:
        log.warning("alpha is the share of misses. For %g coverage, give %.3g.", alpha, 1 - alpha)
    if poor := [roc.label for roc in results.held_out.roc if roc.auroc < BELOW_CHANCE]:
        log.warning(
            "The AUROC is below chance for %s. Check which class each column stands for.",
            listing(poor),
        )


def warn_if_rounded(sites: Sequence[SiteRows], thresholds: Thresholds) -> None:
    """A true class at exactly 0 has the top score, and a threshold there puts it in every set."""
    zeros = np.zeros(len(thresholds.study.classes), np.int64)
    for site in sites:
        rows = np.flatnonzero(site.scores.labels >= 0)
        labels = site.scores.labels[rows]
        np.add.at(zeros, labels[site.scores.probabilities[rows, labels] == 0], 1)
    stuck = {
        name: np.isclose(own.thresholds, 1, rtol=0, atol=1e-9).any(axis=0) & (zeros > 0)
        for name, own in thresholds.sites.items()
    }
    if names := [name for name, classes in stuck.items() if classes.any()]:
        classes = np.any(list(stuck.values()), axis=0)
        log.warning(
            "%d patient(s) have a probability of exactly 0 for their true class, as rounding "
            "gives. That puts %s in every set at %s, so few cases or none are reported there. "
            "Export the probabilities with all their digits, or smooth a model that gives zeros.",
            zeros.sum(),
            listing(np.array(thresholds.study.classes)[classes]),
            listing(names),
        )
