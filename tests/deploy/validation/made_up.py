"""Studies of synthetic Gaussian patients, whose true figures are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import entr, softmax

from sitecal.validation.analysis.analyse import analyse
from sitecal.validation.plan import Arm, Design, Plan, Variant, save_plan
from sitecal.validation.runs import Run, RunFacts, SiteFacts, run_keys, save_run
from sitecal_shared.conformal.tuning import UNTUNED
from sitecal_shared.roles import Role
from sitecal_shared.study import Study

STUDY = Study(classes=("a", "b"), calibration={"gate": False, "guarantee": "overall"})
DESIGN = {"repeats": 1, "splits": 200, "alphas": (0.1,), "calibration_share": 0.5}


@dataclass
class Site:
    patients: int
    separation: float
    held_out: float = 1.0  # the share of them, drawn anew in each repeat


def patients_of(name, site, study, rng, skill=1.0):
    classes = len(study.classes)
    labels = rng.integers(classes, size=site.patients)
    truth = labels[:, None] == np.arange(classes)
    signal = rng.normal(size=truth.shape) + skill * site.separation * truth
    probabilities = softmax(site.separation * signal, axis=1)
    return pd.DataFrame(
        {
            "site": name,
            "patient": [f"P{index}" for index in range(site.patients)],
            "split": "calibrate",
            "label": labels,
            **{f"p:{label}": probabilities[:, i] for i, label in enumerate(study.classes)},
            "ood": rng.chisquare(8, site.patients),
            "epistemic": 0.0,
            "aleatoric": entr(probabilities).sum(axis=1),
            "noise": rng.random(site.patients),
            **{
                f"group:{group}": rng.integers(len(levels), size=site.patients)
                for group, levels in study.groups.items()
            },
        }
    )


def store(out, sites, *, study=STUDY, seed=0, skills=None, variants=(), edit=None, **design):
    """`skills` has each arm's. `edit(key, rows)` may return other rows for a run."""
    skills = skills or {Arm.FEDERATED: 1.0}
    plan = Plan(
        study=study,
        variants=[
            Variant(name=name, changes={}, study=study, arms=tuple(skills), inputs_sha256=name)
            for name in variants or ("Default",)
        ],
        design=Design(**DESIGN | design),
        seed=seed,
        sites=tuple(sites),
        synthetic=True,
    )
    save_plan(out, plan)
    facts = RunFacts(sites=dict.fromkeys(sites, SiteFacts(role=Role.TRAIN, tuning=UNTUNED)))
    for key in run_keys(plan):
        people, chosen = (
            np.random.default_rng([seed, 0]),
            np.random.default_rng([seed, 1, key.repeat]),
        )
        parts = [
            patients_of(name, site, study, people, skills[key.arm]).sample(
                frac=site.held_out, random_state=chosen
            )
            for name, site in sites.items()
        ]
        rows = pd.concat(parts, ignore_index=True)
        save_run(out, plan, Run(key, facts, edit(key, rows) if edit else rows))
    return plan


def findings_of(out, sites, **options):
    return analyse(out, store(out, sites, **options), lambda *_: None)
