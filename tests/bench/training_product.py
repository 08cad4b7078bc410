"""The product's own path, from a folder of feature files to rounds of training."""

import numpy as np

from sitecal_client.adaptation.interventions import TrainingInterventions
from sitecal_client.bags.features import open_features
from sitecal_client.bags.store import pack
from sitecal_client.models.weights import flat_weights
from sitecal_client.training.bag_task import BagTask
from sitecal_client.training.task import Standardiser
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.style import MOST_STYLES, StyleSpace


def packed(files, folder):
    return pack(open_features(files[0].parent), [file.stem for file in files], folder)


def bag_task(store, device, **model):
    mean = store.means.mean(0)
    standardiser = Standardiser(mean, np.sqrt(store.mean_squares.mean(0) - mean**2))
    slides = [[slide] for slide in range(len(store.slides))]
    sizes = {"classes": 2, "training_patients": len(slides)}
    return BagTask(
        store, slides, standardiser, model=ModelSettings(**model), device=device, **sizes
    )


def usual_interventions(task):
    """As a default study's, in a federation large enough to have the most styles."""
    width, rng = task.model(0).architecture[1], np.random.default_rng(0)
    directions = np.linalg.qr(rng.standard_normal((width, MOST_STYLES))).Q
    means, ones = np.zeros((2, width)), np.ones(MOST_STYLES)
    space = StyleSpace(np.arange(2), means, directions, np.ones(()), directions, ones)
    return TrainingInterventions.of(space, AdaptationSettings(), task.device)


class Rounds:
    """Each call is a site's share of one SCAFFOLD round, and returns how many slides it saw."""

    def __init__(self, task, slides, settings, *, steps, batch_size, intervene=True):
        patients = np.arange(slides)
        interventions = usual_interventions(task) if intervene else None
        self.trainer = LocalTrainer(
            task, patients, patients % 2, np.ones(2), settings, interventions
        )
        self.size = {"steps": steps, "batch_size": batch_size}
        self.weights, self.optimiser, self.done = flat_weights(task.model(0)), None, 0
        self.correction = np.zeros_like(self.weights)

    def __call__(self):
        update = self.trainer.run(
            self.weights,
            **self.size,
            learning_rate=1e-4,
            correction=self.correction,
            optimiser=self.optimiser,
            seed=self.done,
        )
        assert np.isfinite(update.loss)
        self.weights, self.optimiser, self.done = update.weights, update.optimiser, self.done + 1
        return self.size["steps"] * self.size["batch_size"]

    def describe(self):
        arithmetic = self.trainer.arithmetic(**self.size)
        return str(arithmetic.dtype).removeprefix("torch.") + ", kernels" * arithmetic.fused
