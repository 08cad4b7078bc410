"""Calibrating every site of one table, by the rules that a federation's sites follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import pandas as pd

from sitecal.calibration.thresholds import SiteRows, Thresholds
from sitecal_client.cases.scores import cohort_tuning
from sitecal_client.stages.measuring import measure
from sitecal_client.stages.rules import CalibrationData
from sitecal_shared.conformal.calibration import study_with
from sitecal_shared.conformal.federation import federation_floors, score_histograms
from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.conformal.patients import UNLABELLED
from sitecal_shared.conformal.tuning import Tuning
from sitecal_shared.guard import not_adapted
from sitecal_shared.metrics.evaluation import Evaluation, evaluate
from sitecal_shared.metrics.rates import size_band
from sitecal_shared.metrics.tables import summed
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.results import (
    Results,
    SiteResults,
    SiteSummary,
    public_figures,
)
from sitecal_shared.roles import AdaptationVerdict, Role, Split
from sitecal_shared.study import Study

NOT_ADAPTED = not_adapted(AdaptationVerdict.OFF, "The model is another tool's, and stays as it is.")
NO_OOD_SCORE = (
    "There is no domain check, because the table has no ood_score column. Unfamiliar cases are "
    "not screened out."
)


@dataclass(frozen=True)
class Found:
    thresholds: Thresholds
    results: Results
    predictions: pd.DataFrame


def calibrate_sites(
    sites: Sequence[SiteRows],
    study: Study,
    *,
    seed: int,
    synthetic: bool,
    named_sites: bool,
    has_ood: bool,
) -> Found:
    settings = study.calibration
    unscored = settings.gate and not has_ood and settings.ood_score != "probability"
    study = study_with(study, gate=False) if unscored else study
    data = _calibration_data(sites, study)
    decided = [own.decide(study) for own in data]
    thresholds = Thresholds(
        study=study,
        seed=seed,
        named_sites=named_sites,
        floors=data[0].floors[study.calibration.alpha],
        sites={site.name: own for site, (own, _) in zip(sites, decided, strict=True)},
    )
    release = thresholds.name
    each, tables, predictions = [], [], []
    for site, own, (calibration, decisions) in zip(sites, data, decided, strict=True):
        test = site.named(Split.TEST)
        own_tables, measured = measure(
            own,
            decisions,
            study,
            levels=site.cohort.levels,
            held_out=own.calibrates,
            test=test & (site.scores.labels != UNLABELLED),
        )
        predictions.append(site.table(release, study, decisions, own.calibrates))
        counts = predictions[-1]["split"].value_counts()
        tables.append(own_tables)
        guarantee = calibration.guarantee
        each.append(
            SiteResults(
                name=site.name,
                role=Role.CALIBRATE if guarantee.holds else Role.PREDICT,
                release=release,
                patients={split: int(counts.get(split, 0)) for split in Split},
                missing_slides=0,
                patients_without_features=0,
                has_patient_ids=site.cohort.has_patient_ids,
                temperature=1,
                adaptation=NOT_ADAPTED,
                guarantee=_for_want_of_scores(guarantee) if unscored else guarantee,
                **measured,
            )
        )

    def overall(population: Holding) -> Evaluation:
        return evaluate(summed(own[population] for own in tables), study, exact=True)

    results = Results(
        sitecal=version("sitecal"),
        study=study,
        seed=seed,
        synthetic=synthetic,
        exact=True,
        training=None,
        summaries=tuple(map(_summary, each, (own[Holding.HELD_OUT] for own in tables))),
        sites=tuple(each),
        held_out=overall(Holding.HELD_OUT),
        test=overall(Holding.TEST) if any(site.test for site in each) else None,
    )
    return Found(thresholds, results, pd.concat(predictions, ignore_index=True))


def _for_want_of_scores(guarantee: Guarantee) -> Guarantee:
    """The first note is on the domain check, and would say that the study turns it off."""
    return guarantee.model_copy(update={"notes": (NO_OOD_SCORE, *guarantee.notes[1:])})


def _calibration_data(sites: Sequence[SiteRows], study: Study) -> list[CalibrationData]:
    chosen = [s.named(None, Split.CALIBRATE) & (s.scores.labels != UNLABELLED) for s in sites]
    each = [(s.scores, rows, _tuning(s, study)) for s, rows in zip(sites, chosen, strict=True)]
    histograms = np.sum(
        [score_histograms(scores.take(rows), study, gate=t.gate) for scores, rows, t in each],
        axis=0,
    )
    contributors = sum(bool(rows.any()) for rows in chosen)
    floors = {
        alpha: federation_floors(histograms, sites=contributors, alpha=alpha)
        for alpha in study.calibration.alphas
    }
    return [CalibrationData(scores, rows, True, floors, tuning) for scores, rows, tuning in each]


def _tuning(site: SiteRows, study: Study) -> Tuning:
    splits = np.array([split or Split.CALIBRATE for split in site.cohort.named_splits], dtype=str)
    return cohort_tuning(site.cohort, splits, site.scores.take(splits == Split.TUNE), study)


def _summary(site: SiteResults, held_out: Totals) -> SiteSummary:
    return SiteSummary(
        name=site.name,
        role=site.role,
        size=size_band(sum(site.patients.values())),
        adaptation=site.adaptation.verdict,
        guaranteed=site.guarantee.holds,
        figures=public_figures(held_out),
    )
