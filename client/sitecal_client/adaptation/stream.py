"""How adaptation fares over a stream of batches, each predicted before the adapter has seen it."""

from dataclasses import dataclass

import numpy as np

from sitecal_client.adaptation.site import adapt_site
from sitecal_client.patients import Patients
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.scoring import pipeline_task
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.stream import BATCH, MOST_BATCHES
from sitecal_shared.settings.adaptation import AdaptationSettings


@dataclass(frozen=True)
class Stream:
    rows: Ints  # in order of arrival
    # Updates × rows × classes. The first is the source, and each next has seen one more batch.
    probabilities: Floats

    @property
    def batches(self) -> Ints:
        return np.arange(len(self.rows)) // BATCH

    @property
    def on_arrival(self) -> Floats:
        return self.probabilities[self.batches, np.arange(len(self.rows))]

    def accuracies(self, labels: Ints) -> Floats:
        """Each update's on the whole stream: a batch's own says more of its patients."""
        return np.asarray((self.probabilities.argmax(axis=2) == labels[self.rows]).mean(axis=1))


def follow_stream(
    source: Pipeline, patients: Patients, settings: AdaptationSettings, rows: Ints, *, seed: int
) -> tuple[Stream, Stream]:
    """The first of `rows`, with the guard and without it. No label is read."""
    rows, task = rows[: BATCH * MOST_BATCHES], pipeline_task(source, patients)
    plain = source.probabilities(task, rows)
    guarded, unguarded = [plain], [plain]
    for seen in range(BATCH, len(rows), BATCH):
        adapted = adapt_site(
            source, patients, settings, unlabelled=rows[:seen], labelled=rows[:0], seed=seed
        )
        candidate = adapted.candidate
        unguarded.append(plain if candidate is source else candidate.probabilities(task, rows))
        guarded.append(unguarded[-1] if adapted.pipeline is candidate else plain)
    return Stream(rows, np.array(guarded)), Stream(rows, np.array(unguarded))
