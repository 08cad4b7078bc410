"""Synthetic results of a whole study."""

from sitecal_shared.conformal.guarantee import ClassGuarantee, Guarantee
from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.rates import size_band
from sitecal_shared.metrics.rules import compare_rule
from sitecal_shared.metrics.tables import tabulate
from sitecal_shared.results import (
    AdaptationOutcome,
    Results,
    RoundLoss,
    SiteResults,
    SiteSummary,
    TrainingResults,
    public_figures,
)
from tests.shared.metrics.cohorts import add_tables, make_outcomes

RULES = (("auto", 0.1, 0.2), ("overall", 0.1, 0.3), ("shared", 0.1, 0.5), ("auto", 0.01, 0.01))


def make_guarantee(study, name, patients):
    holds = patients >= 9
    classes = tuple(
        ClassGuarantee(
            label=label,
            patients=patients // len(study.classes),
            basis="own" if holds and index else "federation",
            patients_needed=0,
            sentence="Guaranteed." if holds and index else "Not guaranteed here.",
        )
        for index, label in enumerate(study.classes)
    )
    return Guarantee(
        holds=holds,
        alpha=0.1,
        pac_delta=None,
        mode="auto",
        patients=patients,
        patients_needed=max(9 - patients, 0),
        gate="tuning",
        classes=classes,
        sentence=f"What {name} is promised." if holds else f"Why {name} is promised nothing.",
        notes=("A note on the domain check.",),
    )


def make_rules(study, patients, seed):
    rows = []
    for name, alpha, cut in RULES:
        enough = name == "shared" or patients >= 1 / alpha - 1
        outcomes = make_outcomes(study, patients, seed, guaranteed=enough, cut=cut)
        rows.append(compare_rule(name, alpha, outcomes.scores, outcomes.decisions, study))
    return tuple(rows)


def make_results(study, sizes, *, exact=True, test=False, synthetic=True):
    """`sizes` gives each site's held-out patients."""
    sites, summaries, held_out, tested = [], [], [], []
    for seed, (name, patients) in enumerate(sizes.items()):
        guarantee = make_guarantee(study, name, patients)
        for tables, count in ((held_out, patients), (tested, patients // 2)):
            outcomes = make_outcomes(study, count, seed, guaranteed=guarantee.holds)
            tables.append(tabulate(outcomes, study))
        role = "calibrate" if guarantee.holds else "predict"
        sites.append(
            SiteResults(
                name=name,
                role=role,
                release="0123456789abcdef",
                patients={role: patients},
                missing_slides=3 * (seed == 0),
                patients_without_features=int(seed == 0),
                temperature=1.2,
                adaptation=AdaptationOutcome(
                    verdict="rolled back",
                    reason="It did harm.",
                    gain=-0.02,
                    standard_error=0.005,
                    tuning_patients=12,
                ),
                guarantee=guarantee,
                held_out=evaluate(held_out[-1], study, exact=True),
                test=evaluate(tested[-1], study, exact=True) if test else None,
                rules=make_rules(study, patients, seed),
                test_rules=make_rules(study, patients // 2, seed) if test else (),
            )
        )
        summaries.append(
            SiteSummary(
                name=name,
                role=role,
                size=size_band(patients),
                adaptation="rolled back",
                guaranteed=guarantee.holds,
                figures=public_figures(held_out[-1]),
            )
        )
    rounds = [RoundLoss(round=n, training=1 / n, tuning=1 / n + n / 100) for n in range(1, 31)]
    return Results(
        sitecal="0.1.0",
        study=study,
        seed=0,
        synthetic=synthetic,
        exact=exact,
        training=TrainingResults(
            sites=tuple(sizes)[:4],
            rounds=rounds,
            kept_round=10,
            temperature=1.1,
            steps=8,
            patients_per_step=8,
            learning_rate=0.002,
        ),
        summaries=summaries,
        sites=sites if exact else (),
        held_out=evaluate(add_tables(held_out), study, exact=exact),
        test=evaluate(add_tables(tested), study, exact=exact) if test else None,
    )
