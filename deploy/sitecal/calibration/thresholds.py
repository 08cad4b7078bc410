"""Each site's thresholds for another tool's model, stored, and applied to new rows."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from sitecal_client.cases.cohort import Cohort, build_cohort, with_other_labels
from sitecal_client.cases.probabilities import Predicted
from sitecal_client.cases.scores import cohort_scores, supplied_ood
from sitecal_client.release.predictions import decided_rows, without_guarantee
from sitecal_client.release.sealed import Named
from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.calibration import Calibration, conformalize
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.conformal.patients import Decisions, Scores
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.roles import Split
from sitecal_shared.seeds import derived_bytes
from sitecal_shared.study import Study
from sitecal_shared.text import fold

log = logging.getLogger("sitecal")

FILE = "calibration.json"


@dataclass(frozen=True)
class SiteRows:
    """One site's patients, from a table of probabilities."""

    name: str
    cohort: Cohort
    scores: Scores

    @classmethod
    def of(cls, name: str, cases: pd.DataFrame, table: Predicted, study: Study, seed: int) -> Self:
        cohort, key = build_cohort(cases, study), derived_bytes(seed, "split key")
        probabilities, column = table.take(cases.index.to_numpy()).by_patient(cohort)
        rows, ood = np.arange(len(cohort)), supplied_ood(study, probabilities, column)
        return cls(name, cohort, cohort_scores(cohort, rows, study, key, probabilities, ood=ood))

    def named(self, *splits: Split | None) -> Flags:
        return np.array([split in splits for split in self.cohort.named_splits], dtype=np.bool_)

    def table(
        self, release: str, study: Study, decisions: Decisions, calibrates: Flags | bool = False
    ) -> pd.DataFrame:
        """A guarantee does not cover a patient whom the model was fitted on."""
        named = [split or Split.PREDICT for split in self.cohort.named_splits]
        return decided_rows(
            self.cohort,
            np.arange(len(self.cohort)),
            study.classes,
            site=self.name,
            release=release,
            splits=np.where(calibrates, Split.CALIBRATE, named).tolist(),
            scores=self.scores,
            decisions=without_guarantee(decisions, self.named(Split.TRAIN, Split.TUNE)),
        )


class Thresholds(Named):
    study: Study
    seed: int
    named_sites: bool
    floors: Floors
    sites: dict[str, Calibration]

    def apply(self, table: Predicted, *, site: str | None) -> pd.DataFrame:
        settings = self.study.calibration
        if settings.gate and settings.ood_score != "probability" and table.ood is None:
            raise SitecalError(
                "These thresholds rest on a domain check, and the new rows have no ood_score "
                "column. Add it, or calibrate again with calibration.gate = false."
            )
        study = with_other_labels(self.study.for_new_patients, table.cases["label"])
        parts, release = [], self.name
        for name, cases in self._by_site(table.cases, site):
            rows = SiteRows.of(name, cases, table, study, self.seed)
            calibration = self.sites.get(name)
            if calibration is None:
                log.warning("%r was not calibrated, so all its patients are referred.", name)
                calibration = conformalize(rows.scores.take(np.arange(0)), self.study, self.floors)
            parts.append(rows.table(release, study, calibration.predict(rows.scores)))
        return pd.concat(parts, ignore_index=True)

    def _by_site(self, cases: pd.DataFrame, site: str | None) -> Iterator[tuple[str, pd.DataFrame]]:
        spelling = {fold(name): name for name in self.sites}
        if site is not None and fold(site) not in spelling:
            raise SitecalError(f"There is no site {site!r}. The sites are {listing(self.sites)}.")
        if site is None and len(self.sites) == 1:
            (site,) = self.sites
        names = cases["site"].replace("", site or "")
        if not self.named_sites:
            if names.nunique() > 1:
                raise SitecalError(
                    f"The new rows come from {listing(names.unique())}, but the thresholds were "
                    "set without sites. Calibrate with a site column, or give one site's rows."
                )
            names = pd.Series(site, index=cases.index)
        if (names == "").any():
            raise SitecalError(
                f"Each site has its own thresholds, and no site is given for "
                f"{listing(cases['patient'][names == ''].unique())}. Give --site-column, or "
                f"--site with one of {listing(self.sites)}."
            )
        known = {name: spelling.get(fold(name), name) for name in names.unique()}
        for name, rows in cases.groupby(names.map(known)):
            yield str(name), rows


def load_thresholds(folder: Path) -> Thresholds:
    try:
        content = (folder / FILE).read_bytes()
    except OSError as error:
        raise SitecalError(
            f"{folder} has no {FILE} that can be read ({error.strerror}). Give a folder that "
            "`calibrate --out` wrote."
        ) from error
    return Thresholds.read(folder / FILE, content)
