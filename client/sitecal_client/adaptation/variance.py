"""How far predictions depend on style."""

import numpy as np
import torch

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.adaptation.interventions import Styles
from sitecal_client.adaptation.sample import PATIENTS_PER_STEP, TILES_PER_PATIENT
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.training.task import Task
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.style import StyleSpace


@torch.no_grad()
def intervention_variances(
    pipeline: Pipeline, task: Task, rows: Ints, *, seed: int
) -> Floats | None:
    """For each patient, the variance of their probabilities over four interventions on style,
    summed over the classes. None where the federation found no styles."""
    if not pipeline.style or not len(pipeline.style["variances"]) or not len(rows):
        return None
    styles = Styles(StyleSpace.from_arrays(pipeline.style), task.device)
    adapter = Adapter.from_arrays(pipeline.adapter) if pipeline.adapter else torch.nn.Identity()
    adapter, head, rng = adapter.to(task.device), pipeline.head(task), np.random.default_rng(seed)
    variances = np.empty(len(rows))
    for group in np.array_split(rng.permutation(len(rows)), -(-len(rows) // PATIENTS_PER_STEP)):
        batches = styles.intervened(task.sample(rows[group], TILES_PER_PATIENT, rng), rng)
        logits = torch.stack([head(batch.with_tiles(adapter(batch.tiles))) for batch in batches])
        probabilities = (logits / pipeline.temperature + logits.new_tensor(pipeline.bias)).softmax(
            2
        )
        variances[group] = probabilities.var(dim=0).sum(dim=1).cpu().numpy()
    return variances
