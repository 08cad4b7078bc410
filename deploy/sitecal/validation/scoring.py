"""Sites' patients under their frozen pipelines, as the rows of a run."""

import time
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sitecal.validation.dividing import Divided
from sitecal.validation.plan import Arm
from sitecal.validation.runs import (
    MEASURES,
    OOD_PREFIX,
    OUTSIDE,
    PROBABILITY_PREFIX,
    VARIANCE,
    Condition,
    Cost,
    Fitted,
    Run,
    RunFacts,
    RunKey,
    SiteFacts,
)
from sitecal.validation.steadiness import sampled_variances
from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_client.cases.scores import cohort_tuning
from sitecal_client.patients import Patients
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.scoring import assess_patients
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Scores
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import Split
from sitecal_shared.study import Study

_INTERVENED = Condition.UNADAPTED, Condition.ADAPTED, Condition.UNGUARDED


class RunBuilder:
    def __init__(
        self, key: RunKey, study: Study, split_key: bytes, *, every_ood_score: bool
    ) -> None:
        self._key, self._study, self.split_key = key, study, split_key
        by_tiles = ("probability", "uncertainty") if study.model.has_epistemic else ("probability",)
        self._also = by_tiles if every_ood_score else ()
        self.skipped: dict[str, str] = {}
        self.fitted: Fitted | None = None
        self._sites: dict[str, SiteFacts] = {}
        self._parts: list[pd.DataFrame] = []
        self._seconds = 0.0

    def score(
        self,
        site: Divided,
        pipeline: Pipeline,
        patients: Patients,
        adaptation: AdaptationOutcome | None = None,
    ) -> None:
        rows, start = site.measured, time.process_time()
        scores, ood = self._assess(pipeline, patients, rows)
        self._seconds += time.process_time() - start
        self.add(site, scores, ood, adaptation)
        if self._key.arm is Arm.FEDERATED or self._key.condition in _INTERVENED:
            self._parts[-1][VARIANCE] = sampled_variances(site, pipeline, patients, self.split_key)

    def add(
        self,
        site: Divided,
        scores: Scores,
        ood: Mapping[str, Floats],
        adaptation: AdaptationOutcome | None = None,
    ) -> None:
        """`scores` are those of the site's measured patients."""
        rows = site.measured
        splits = site.splits[rows]
        tuners = scores.take(splits == Split.TUNE)
        tuning = cohort_tuning(site.cohort, site.splits, tuners, self._study)
        self._sites[site.name] = SiteFacts(role=site.role, tuning=tuning, adaptation=adaptation)
        self._parts.append(self._table(site.name, site.cohort, rows, splits, scores, ood))

    def score_outside(self, site: str, pipeline: Pipeline, patients: Patients) -> None:
        rows = np.arange(len(patients.cohort))
        scores, ood = self._assess(pipeline, patients, rows)
        table = self._table(site, patients.cohort, rows, np.full(len(rows), OUTSIDE), scores, ood)
        self._parts.append(table.assign(label=OUT_OF_DOMAIN))

    def run(self, cost: Cost | None = None) -> Run:
        cost = (cost or Cost()).model_copy(update={"scoring_seconds": self._seconds})
        facts = RunFacts(sites=self._sites, cost=cost, fitted=self.fitted, skipped=self.skipped)
        return Run(self._key, facts, pd.concat(self._parts or [self._nobody()], ignore_index=True))

    def _assess(
        self, pipeline: Pipeline, patients: Patients, rows: Ints
    ) -> tuple[Scores, dict[str, Floats]]:
        return assess_patients(pipeline, self._study, patients, rows, self.split_key, self._also)

    def _nobody(self) -> pd.DataFrame:
        rows = np.zeros(0, np.int64)
        levels = dict.fromkeys(self._study.groups, rows)
        cohort = Cohort((), (), rows, (), levels, (), has_patient_ids=True)
        scores = Scores.of(np.zeros((0, len(self._study.classes))), rows)
        return self._table("", cohort, rows, np.zeros(0, str), scores, {})

    def _table(
        self,
        site: str,
        cohort: Cohort,
        rows: Ints,
        splits: NDArray[np.str_],
        scores: Scores,
        ood: Mapping[str, Floats],
    ) -> pd.DataFrame:
        probabilities = zip(self._study.classes, scores.probabilities.T, strict=True)
        return pd.DataFrame(
            {
                "site": pd.array([site] * len(rows), dtype="str"),
                "patient": pd.array([cohort.patients[row] for row in rows], dtype="str"),
                "split": pd.array(splits.tolist(), dtype="str"),
                "label": scores.labels,
                **{PROBABILITY_PREFIX + name: column for name, column in probabilities},
                **{name: getattr(scores, name) for name in MEASURES},
                **{OOD_PREFIX + name: column for name, column in ood.items()},
                **{GROUP_PREFIX + group: levels[rows] for group, levels in cohort.levels.items()},
            }
        )
