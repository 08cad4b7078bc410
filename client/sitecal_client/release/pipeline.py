"""The frozen pipeline: everything between a bag and a patient's scores."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.models.head import Head
from sitecal_client.models.weights import load_flat_weights
from sitecal_client.pixels.normalisation import load_normalisation
from sitecal_client.release.sealed import Named, digest_of, seal, short, unseal, verified
from sitecal_client.training.task import Task
from sitecal_client.uncertainty.assessment import Assessment, assess
from sitecal_client.uncertainty.posterior import with_posterior
from sitecal_shared.arrays import Floats, Ints, Singles
from sitecal_shared.conformal.mahalanobis import distances
from sitecal_shared.conformal.tuning import UNTUNED, Tuning
from sitecal_shared.extraction import ExtractionRecord
from sitecal_shared.settings.model import ModelSettings

TENSORS = "tensors.safetensors"
# The fields that hold named arrays. Each is empty where a pipeline has no such part.
PARTS = ("style", "adapter", "replaced", "posterior", "tile_filter")


@dataclass(frozen=True)
class Pipeline:
    extraction: ExtractionRecord
    classes: tuple[str, ...]
    model: ModelSettings
    weights: Singles
    mean: Floats
    scale: Floats
    temperature: float
    bias: Floats  # this site's class mix against the federation's
    ood_matrix: Floats
    tuning: Tuning = UNTUNED
    ood_score: str = "mahalanobis"  # the one that the gate and the drift alarm read
    style: dict[str, Floats] = field(default_factory=dict)  # what adapting again would need
    adapter: dict[str, Singles] = field(default_factory=dict)
    # Of a pipeline that was adapted again in daily use: the study's own bias.
    replaced: dict[str, Floats] = field(default_factory=dict)
    posterior: dict[str, Singles] = field(default_factory=dict)
    tile_filter: dict[str, Singles] = field(default_factory=dict)

    def head(self, task: Task) -> Head:
        """At its mean weights, as adaptation needs it. A backbone's adapter is part of it."""
        return self.loaded(task.model(0))

    def loaded(self, head: Head) -> Head:
        load_flat_weights(head, self.weights)
        if self.model.backbone:
            load_normalisation(head, self.adapter)
        return head

    def probabilities(self, task: Task, patients: Ints) -> Floats:
        return self._assessed(task, patients, ()).probabilities

    def assess(
        self, task: Task, patients: Ints, mean_embeddings: Floats, also: Collection[str] = ()
    ) -> Assessment:
        """With the Mahalanobis distance, this pipeline's `ood_score` and any named in `also`."""
        found = self._assessed(task, patients, (self.ood_score, *also))
        return replace(found, ood={**found.ood, "mahalanobis": self.ood_scores(mean_embeddings)})

    def _assessed(self, task: Task, patients: Ints, scores: Collection[str]) -> Assessment:
        apart = self.adapter and not self.model.backbone
        return assess(
            task,
            with_posterior(self.head(task), self.posterior),
            patients,
            adapter=Adapter.from_arrays(self.adapter).to(task.device) if apart else None,
            temperature=self.temperature,
            bias=self.bias,
            scores=scores,
        )

    def ood_scores(self, mean_embeddings: Floats) -> Floats:
        return distances((mean_embeddings - self.mean) / self.scale, self.ood_matrix)


class Manifest(Named):
    extraction: ExtractionRecord
    classes: tuple[str, ...]
    model: ModelSettings
    temperature: float
    tuning: Tuning
    ood_score: str
    tensors_sha256: str


def save_pipeline(folder: Path, pipeline: Pipeline) -> str:
    """Every field goes into the hash: an array with the tensors, the rest in the manifest."""
    facts = dict(vars(pipeline))
    for part in PARTS:
        facts |= {f"{part}.{name}": array for name, array in facts.pop(part).items()}
    arrays = [name for name, value in facts.items() if isinstance(value, np.ndarray)]
    tensors = safetensors.numpy.save(
        {name: np.ascontiguousarray(facts.pop(name)) for name in arrays}
    )
    return seal(folder, Manifest(**facts, tensors_sha256=digest_of(tensors)), {TENSORS: tensors})


def load_pipeline(folder: Path, digest: str) -> Pipeline:
    facts = dict(unseal(folder, digest, Manifest))
    del facts["version"]
    content = verified(folder / short(digest) / TENSORS, facts.pop("tensors_sha256"))
    for name, array in safetensors.numpy.load(content).items():
        part, _, member = name.partition(".")
        if member:
            facts.setdefault(part, {})[member] = array
        else:
            facts[name] = array
    return Pipeline(**facts)
