"""A site that calibrates on 200 synthetic patients, a fifth of class B, and watches for more."""

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal_client.release.basis import load_basis
from sitecal_client.release.release import load_release
from sitecal_client.release.usage import read_usage
from tests.client.adaptation.world import hospital, simulate, training_hospitals
from tests.client.daily.ward import Ward

ALPHA = 0.05


def patients(name, count, style, rng):
    rare = rng.binomial(count, 0.2)
    return hospital(name, (count - rare, rare), style, rng)


def study_with_clinic(folder, style, guarantee):
    """Its folder. It has no patient to spare, so its release is not adapted."""
    own, features = patients("Clinic", 200, style, np.random.default_rng(1))
    hospitals = [(cases.assign(split=""), vectors) for cases, vectors in training_hospitals()]
    hospitals.append((own.assign(split="calibrate"), features))
    settings = {"calibration.alpha": ALPHA, "calibration.guarantee": guarantee}
    return simulate(hospitals, folder / "out", **settings).sites["Clinic"]


class Clinic(Ward):
    def __init__(self, site, parent, style):
        super().__init__(site, parent, ())
        self.style, self.rng = style, np.random.default_rng(2)
        self.features, self.vectors = parent / "vectors.parquet", pd.DataFrame()
        self.set(watch__features=str(self.features))

    def arrive(self, count):
        cases, vectors = patients(f"new{len(self.truth):04}", count, self.style, self.rng)
        self.truth |= dict(zip(cases["patient"], cases["label"], strict=True))
        self.rows += zip(cases["patient"], cases["slide"], strict=True)
        self.vectors = pd.concat([self.vectors, vectors], ignore_index=True)
        self.vectors.to_parquet(self.features)
        self.save_list()
        self.settle()
        return list(cases["patient"])

    def site(self, command, *arguments, fails=False):
        given = ["site", command, "--dir", self.folder.root, *arguments]
        done = CliRunner().invoke(app, [str(word) for word in given])
        assert bool(done.exit_code) == fails, done.exception
        return " ".join((done.output + str(done.exception or "")).split())

    @property
    def release(self):
        return load_release(self.folder)

    def calibrated_on(self):
        return set(load_basis(self.folder, self.release.name).patients)

    def adapted_on(self):
        usage = read_usage(self.folder.usage(self.release.manifest.pipeline_sha256))
        return set(usage.index[usage["shaped"]])
