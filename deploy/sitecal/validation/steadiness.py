"""What a run also stores of a hospital: its stream, variance under interventions, embeddings."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sitecal.validation.dividing import Divided
from sitecal.validation.runs import BATCH, EMBEDDING, ON_ARRIVAL, Run
from sitecal_client.adaptation.means import adapted_means
from sitecal_client.adaptation.stream import Stream
from sitecal_client.adaptation.variance import intervention_variances
from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.patients import Patients
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.scoring import pipeline_task
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.patients import entropy
from sitecal_shared.roles import Split

MOST_DRAWN, MOST_INTERVENED = 150, 64  # of a hospital's patients


def arrivals(site: Divided, key: bytes) -> Ints:
    """Its patients of the study's classes, in an order that every variant shares."""
    known = np.flatnonzero(site.cohort.labels >= 0)
    return known[keyed_uniform(key, site.cohort.patients, "arrival")[known].argsort()]


def with_stream(run: Run, stream: Stream, patients: Patients) -> Run:
    columns = {
        BATCH: stream.batches + 1,
        ON_ARRIVAL + "label": stream.on_arrival.argmax(axis=1),
        ON_ARRIVAL + "entropy": entropy(stream.on_arrival),
    }
    table = pd.DataFrame(columns, index=patients.ids(stream.rows), dtype=float)
    accuracies = tuple(stream.accuracies(patients.cohort.labels).tolist())
    facts = run.facts.model_copy(update={"stream_accuracies": accuracies})
    return Run(run.key, facts, run.patients.join(table, on="patient"))


def sampled_variances(site: Divided, pipeline: Pipeline, patients: Patients, key: bytes) -> Floats:
    """For the site's measured patients: NaN outside a sample that every variant shares."""
    variances = np.full(len(site.cohort), np.nan)
    if pipeline.style:
        rows = arrivals(site, key)
        rows = rows[~np.isin(site.splits[rows], (Split.TRAIN, Split.TUNE))][:MOST_INTERVENED]
        found = intervention_variances(pipeline, pipeline_task(pipeline, patients), rows, seed=0)
        if found is not None:
            variances[rows] = found
    return variances[site.measured]


def with_embeddings(
    run: Run, site: Divided, pipeline: Pipeline, patients: Patients, key: bytes
) -> Run:
    """Only the first repeat is drawn."""
    if run.key.repeat or not pipeline.style:
        return run
    rows = arrivals(site, key)[:MOST_DRAWN]
    means = adapted_means(pipeline, patients.means[rows]).astype(np.float32)
    column = pd.Series(list(means), index=patients.ids(rows), name=EMBEDDING, dtype=object)
    return replace(run, patients=run.patients.join(column, on="patient"))
