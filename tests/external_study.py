"""Three synthetic hospitals that hold a locked model's probabilities, and no features."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from sitecal.simulation.folders import approved_proposal
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_server.rounds.study import run_study
from sitecal_shared.settings_file import with_changes
from sitecal_shared.study import Study
from tests.small_study import direct_link

CLASSES = ("Clear", "Papillary", "Chromophobe")
LOCKED = {"name": "RenalNet", "version": "2.1"}
STUDY = {
    "name": "RenalNet at three hospitals",
    "classes": list(CLASSES),
    "groups": {"sex": ["female", "male"]},
    "model": {"head": "external", "locked": LOCKED},
}
# By class, then unlabelled, then those who trained the model.
SIZES = {"East": (83, 61, 47, 0, 0), "North": (190, 120, 70, 23, 17), "South": (90, 58, 7, 4, 0)}


def table(name, sizes, seed):
    rng = np.random.default_rng(seed)
    *by_class, unlabelled, trained = sizes
    truth = np.r_[np.repeat(range(3), by_class), rng.integers(3, size=unlabelled + trained)]
    logits = 2.2 * np.eye(3)[truth] + rng.normal(size=(len(truth), 3))
    place = np.arange(len(truth)) - sum(by_class)
    return pd.DataFrame(
        {
            "patient": [f"{name.upper()}-{row:05}" for row in range(len(truth))],
            "label": np.where((place >= 0) & (place < unlabelled), "", np.array(CLASSES)[truth]),
            "split": np.where(place >= unlabelled, "train", ""),
            "sex": rng.choice(["female", "male"], len(truth)),
            **{f"p_{c}": p for c, p in zip(CLASSES, softmax(logits, axis=1).T, strict=True)},
        }
    )


def tables():
    return {name: table(name, sizes, seed) for seed, (name, sizes) in enumerate(SIZES.items())}


def external_sites(parent, given=None):
    """With the default policy. Each one's table is cases.csv in its folder."""
    folders = {}
    for name, cases in (given or tables()).items():
        folder = folders[name] = SiteFolder(parent / name)
        settings = SiteSettings(name=name, cases="cases.csv", external=[LOCKED])
        folder.create(settings, split_key=bytes(32))
        cases.to_csv(folder.root / "cases.csv", index=False)
    return folders


def external_study(**changes):
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    return Study.model_validate(with_changes(STUDY, dotted))


def run_external(folders, **changes):
    proposal = approved_proposal(folders, external_study(**changes), seed=0)
    return run_study(direct_link(folders), proposal, synthetic=True)
