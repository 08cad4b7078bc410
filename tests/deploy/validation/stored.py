"""A finished validation study, made up: synthetic scores, with no training."""

import numpy as np
import pandas as pd
from scipy.special import entr, softmax

from sitecal.validation.plan import Arm, Design, Plan, Variant, save_plan
from sitecal.validation.runs import (
    OUTSIDE,
    Condition,
    Cost,
    Run,
    RunFacts,
    SiteFacts,
    run_keys,
    save_run,
    scores_of,
)
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.tuning import settle
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict, Role
from sitecal_shared.seeds import derived_seed
from sitecal_shared.study import Study

STUDY = Study(classes=("a", "b", "c"), groups={"sex": ("female", "male")})
# Patients, class mix, and how well a model tells their classes apart.
SITES = {
    "Easy": (240, (0.6, 0.3, 0.1), 3.5),
    "Hard": (160, (0.3, 0.4, 0.3), 1.5),
    "Small": (60, (0.9, 0.1, 0.0), 2.5),
    "Merged": (140, (0.4, 0.4, 0.2), 2.5),
}
SKILL = {Arm.ALONE: 0.7, Arm.POOLED: 1.05, Condition.UNADAPTED: 0.6, Condition.UNGUARDED: 0.8}


def write_study(out, *, repeats=2, splits=50, outside=30, **design):
    """The reference has every arm. "Sharper" is better, and is only federated and left out."""
    sharper = STUDY.model_copy(update={"name": "sharper"})
    plan = Plan(
        study=STUDY,
        variants=(
            Variant(name="Default", changes={}, study=STUDY, arms=tuple(Arm), inputs_sha256=""),
            Variant(
                name="Sharper",
                changes={"name": "sharper"},
                study=sharper,
                arms=(Arm.FEDERATED, Arm.LEFT_OUT),
                inputs_sha256="",
            ),
        ),
        design=Design(repeats=repeats, splits=splits, not_hospitals=("Merged",), **design),
        seed=0,
        sites=tuple(SITES),
        synthetic=True,
        outside=bool(outside),
    )
    save_plan(out, plan)
    for key in run_keys(plan):
        sites = [s for s in SITES if (s == key.left_out) == _is_about_newcomer(key)]
        skipped = {"Small": "It has one class."} if key.arm is Arm.ALONE else {}
        extra = outside if key.arm is Arm.FEDERATED else 0
        made = {site: _site(key, site, extra) for site in sites if site not in skipped}
        facts = RunFacts(
            sites={site: facts for site, (_, facts) in made.items()},
            cost=Cost(training_seconds=4, scoring_seconds=0.2, weights=50_000),
            skipped=skipped,
        )
        rows = pd.concat([rows for rows, _ in made.values()], ignore_index=True)
        save_run(out, plan, Run(key, facts, rows))
    return plan


def _is_about_newcomer(key):
    return key.condition not in (None, Condition.OTHERS)


def _site(key, site, outside):
    size, mix, signal = SITES[site]
    own = np.random.default_rng(derived_seed(0, site))
    labels = np.r_[own.choice(3, size, p=mix), [OUT_OF_DOMAIN] * outside].astype(int)
    sex, quirks = own.integers(2, size=size), own.normal(size=(size + outside, 3))
    drawn = np.random.default_rng(derived_seed(0, site, key.repeat))
    splits = drawn.choice(["train", "tune", "calibrate"], size, p=[0.5, 0.15, 0.35])
    counts = np.bincount(labels[:size][splits != "calibrate"], minlength=3)
    if _is_about_newcomer(key):
        splits[:] = "calibrate" if key.condition is Condition.UNADAPTED else "predict"
        counts[:] = 0
        if key.condition in (Condition.LABELLED, Condition.LABELLED_UNGUARDED):
            splits[drawn.permutation(size)[:10]] = "tune"
    rng = np.random.default_rng(derived_seed(0, site, key.model_dump_json()))
    skill = SKILL.get(key.condition or key.arm, 1) * (1.3 if key.variant == "Sharper" else 1)
    truth = labels[:, None] == np.arange(3)
    logits = signal * skill * truth + quirks + rng.normal(0, 0.5, truth.shape)
    p = softmax(logits, axis=1)
    if key.arm is Arm.HOSPITAL_ONLY:
        p[:] = (counts + 0.5) / (counts + 0.5).sum()
    entropy = entr(p).sum(axis=1)
    ood = rng.chisquare(8, len(p)) + 20 * (labels == OUT_OF_DOMAIN)
    rows = pd.DataFrame(
        {
            "site": site,
            "patient": [f"{site}-{i}" for i in range(size)] + [f"x{i}" for i in range(outside)],
            "split": [*splits, *[OUTSIDE] * outside],
            "label": labels,
            **{f"p:{name}": p[:, i] for i, name in enumerate(STUDY.classes)},
            "ood": ood,
            "epistemic": 0.2 * entropy,
            "aleatoric": 0.8 * entropy,
            "noise": rng.random(len(p)),
            "ood:mahalanobis": ood,
            "ood:probability": 1 - p.max(axis=1),
            "ood:uncertainty": entropy,
            "group:sex": np.r_[sex, [2] * outside].astype(int),
        }
    )
    tuning = scores_of(rows[rows["split"] == "tune"], STUDY)
    outcome = AdaptationOutcome(
        verdict=AdaptationVerdict.SHADOW if site == "Small" else AdaptationVerdict.APPLIED,
        reason="Made up.",
        gain=None,
        standard_error=None,
        tuning_patients=len(tuning),
    )
    return rows[rows["split"] != "train"], SiteFacts(
        role=Role.CALIBRATE if _is_about_newcomer(key) else Role.TRAIN,
        tuning=settle(tuning, STUDY, calibration_patients=size, expected_counts=counts),
        adaptation=None if key.condition is Condition.UNADAPTED else outcome,
    )
