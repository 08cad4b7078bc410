"""The gate and the other cut-offs that tuning patients fix, once the model can change no more."""

from dataclasses import replace

import numpy as np

from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.scoring import score_patients
from sitecal_client.stages.session import Session
from sitecal_shared.conformal.patients import ItemScores, Scores
from sitecal_shared.conformal.tuning import settle
from sitecal_shared.roles import Split


def with_cutoffs(session: Session, pipeline: Pipeline) -> tuple[Pipeline, list[str]]:
    """With the tuning patients whose own score is the gate's cut-off."""
    study, rows = session.study, session.rows(Split.TUNE)
    if study.model.segments:
        return pipeline, []
    scores = Scores.of(np.empty((0, len(study.classes))))
    if len(rows):
        scores = score_patients(pipeline, study, session.patients, rows, session.folder.split_key())
    if isinstance(scores, ItemScores):
        drawn = scores.one_each()
        rows, scores = rows[drawn], scores.take(drawn)
    shaped_it = session.labels[session.rows(Split.TRAIN, Split.TUNE)]
    tuning = settle(
        scores,
        study,
        calibration_patients=session.labelled_patients(Split.CALIBRATE),
        expected_counts=np.bincount(shaped_it[shaped_it >= 0], minlength=len(study.classes)),
    )
    setters = session.patients.ids(rows[scores.ood == tuning.gate.cutoff]) if tuning.gate else []
    return replace(pipeline, tuning=tuning), setters
