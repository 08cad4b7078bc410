"""How a site decides where its model names diagnoses: by sets of labels."""

from dataclasses import replace
from functools import partial

import numpy as np

from sitecal_client.cases.scores import cohort_tuning
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.predictions import prediction_table, without_guarantee
from sitecal_client.release.release import Release
from sitecal_client.release.scoring import score_patients
from sitecal_client.stages.measuring import measure
from sitecal_client.stages.rules import CalibrationData
from sitecal_client.stages.session import Decided, Session, earlier
from sitecal_shared.conformal.patients import ItemScores, Scores
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.roles import Split


def with_cutoffs(session: Session, pipeline: Pipeline) -> tuple[Pipeline, list[str]]:
    study, rows = session.study, session.rows(Split.TUNE)
    scores = Scores.of(np.empty((0, len(study.classes))))
    if len(rows):
        scores = score_patients(pipeline, study, session.patients, rows, session.folder.split_key())
    if isinstance(scores, ItemScores):
        drawn = scores.one_each()
        rows, scores = rows[drawn], scores.take(drawn)
    tuning = cohort_tuning(session.patients.cohort, session.assignment.splits, scores, study)
    setters = session.patients.ids(rows[scores.ood == tuning.gate.cutoff]) if tuning.gate else []
    return replace(pipeline, tuning=tuning), setters


def decide(session: Session, data: CalibrationData) -> Decided:
    frozen, cohort = earlier(session.frozen), session.patients.cohort
    calibration, decisions = data.decide(session.study)
    decisions = without_guarantee(
        decisions, np.isin(frozen.rows, session.shaping(frozen.adaptation))
    )
    own_tables, measured = measure(
        data,
        decisions,
        session.study,
        levels={group: of[frozen.rows] for group, of in cohort.levels.items()},
        held_out=session.among_frozen(Holding.HELD_OUT),
        test=session.among_frozen(Holding.TEST),
    )
    predictions = partial(
        prediction_table,
        cohort=cohort,
        rows=frozen.rows,
        splits=list(session.assignment.splits[frozen.rows]),
        scores=frozen.scores,
        decisions=decisions,
    )
    return Decided(calibration, own_tables, measured, predictions)


def advice(session: Session, release: Release) -> list[str]:
    labelled = session.labelled_patients(Split.TRAIN, Split.TUNE, Split.CALIBRATE, Split.PREDICT)
    short = release.manifest.of_sets.evidence.shortfall == "patients"
    if not short or labelled < fewest_patients(session.study.calibration):
        return []
    return [
        f"This site has {labelled:,} labelled patients, but its role ({session.assignment.role}) "
        "or its split column leaves too few to calibrate. In the calibrate role, it has enough."
    ]
