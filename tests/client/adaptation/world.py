"""Synthetic hospitals with one vector for each patient, and a model trained at three of them."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

import sitecal
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.bags.features import open_features
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.table import read_cases
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import gather_patients
from sitecal_client.release.release import load_release
from sitecal_client.release.scoring import pipeline_task
from sitecal_shared.settings.adaptation import AdaptationSettings

WIDTH, SEPARATION = 32, 3.5
CLASS_AXIS = np.eye(WIDTH)[0]
# A style that the training hospitals never had, and that makes every patient look more like B.
NEW_STYLE = 2 * CLASS_AXIS + 0.5 * np.eye(WIDTH)[8:].sum(axis=0)
QUICK = {"training.rounds": 8, "training.learning_rate": 0.004}


def hospital(name, counts, style, rng):
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    vectors = np.outer(labels - 0.5, SEPARATION * CLASS_AXIS) + style
    vectors += rng.standard_normal(vectors.shape)
    ids = [f"{name}-{number:05}" for number in range(len(labels))]
    cases = pd.DataFrame({"patient": ids, "slide": ids, "label": np.array(["A", "B"])[labels]})
    features = pd.DataFrame(vectors, columns=[f"f{column}" for column in range(WIDTH)])
    return cases.assign(site=name), features.assign(slide=ids)


def training_hospitals():
    """Their styles lie in dimensions 1 and 2, and their class mixes differ."""
    rng = np.random.default_rng(0)
    styles = 2 * np.array([[1, 0], [-1, 1], [0, -1]]) @ np.eye(WIDTH)[1:3]
    mixes = (140, 60), (100, 100), (60, 140)
    return [hospital(*each, rng) for each in zip("XYZ", mixes, styles, strict=True)]


def simulate(hospitals, out, **settings):
    cases, features = (pd.concat(part, ignore_index=True) for part in zip(*hospitals, strict=True))
    return sitecal.simulate(cases, features, out, settings=QUICK | settings)


@dataclass(frozen=True)
class World:
    folder: Path
    study: object
    source: object  # as a site with no labels receives it

    @classmethod
    def trained(cls, folder, **settings):
        given = {"adaptation.method": "none", **settings}
        cases, features = hospital("New", (2, 2), 0, np.random.default_rng(0))
        hospitals = [*training_hospitals(), (cases.assign(label=""), features)]
        found = simulate(hospitals, folder / "out", **given)
        pipeline = load_release(SiteFolder(found.sites["New"])).pipeline
        return cls(folder, found.results.study, pipeline)

    def patients(self, counts, style, seed=0):
        cases, features = hospital("New", counts, style, np.random.default_rng(seed))
        return gather_patients(
            build_cohort(read_cases(cases), self.study),
            open_features(features),
            SiteFolder(next((self.folder / "out" / "sites").iterdir())).settings(),
            store_folder=Path(mkdtemp(dir=self.folder)) / "bags",
        )

    def adapt(self, patients, rows=None, labelled=0, **settings):
        rows = np.arange(len(patients.cohort)) if rows is None else rows
        return adapt_site(
            self.source,
            patients,
            AdaptationSettings(**settings),
            unlabelled=rows[labelled:],
            labelled=rows[:labelled],
            seed=0,
        )

    def gain(self, pipeline, patients):
        return accuracy(pipeline, patients) - accuracy(self.source, patients)


def probabilities(pipeline, patients):
    rows = np.arange(len(patients.cohort))
    return pipeline.probabilities(pipeline_task(pipeline, patients), rows)


def accuracy(pipeline, patients):
    return (probabilities(pipeline, patients).argmax(axis=1) == patients.cohort.labels).mean()
