"""The study as a paper's methods paragraph."""

from collections.abc import Iterator
from importlib.metadata import version

from sitecal.validation.analysis.domain import CALIBRATING
from sitecal.validation.analysis.findings import Findings
from sitecal.validation.plan import Arm, Plan
from sitecal.validation.report.wording import names
from sitecal_shared.report.wording import counted

_ARMS = {
    Arm.ALONE: "each site training alone",
    Arm.POOLED: "training on the pooled data",
    Arm.HOSPITAL_ONLY: "a baseline that predicts its hospital’s class mix",
}
_GUARANTEES = {
    "auto": "one threshold for the site, raised for each class to the site’s own threshold for "
    "that class or, where it had too few patients, the federation’s",
    "overall": "one threshold for the site",
    "class": "one threshold for each class",
    "group": "one threshold for each class in each level of a group",
}


def methods_paragraph(findings: Findings) -> str:
    plan = findings.plan
    parts = _cohort(findings), _models(plan), _calibration(findings), _further(plan)
    intervals = (
        f"Figures are means over repeats. Their 95% intervals come from {findings.draws:,} draws "
        "of a Bayesian bootstrap that gave each patient one weight across all repeats, splits and "
        "models, so differences are paired. They allow for each patient’s influence on the "
        "thresholds, take the trained models as given, and are not adjusted for multiple "
        f"comparisons. The analysis used sitecal {version('sitecal')} with seed {plan.seed}."
    )
    return " ".join([*(sentence for part in parts for sentence in part), intervals])


def _all(items: list[str]) -> str:
    return names(items, most=len(items))


def _cohort(findings: Findings) -> Iterator[str]:
    plan, design = findings.plan, findings.plan.design
    yield (
        f"We studied {len(plan.study.classes)} classes at {counted(len(plan.sites), 'site')}, "
        f"in {counted(design.repeats, 'repeat')}."
    )
    if plan.synthetic:
        yield "All data were synthetic."
    if design.shuffle_labels:
        yield "As a control, labels were shuffled among the patients."
    if plan.folds:
        yield f"Patients were divided as supplied ({plan.folds})."
    else:
        yield (
            f"In each, a training site’s patients were divided at random: {100 * design.train:g}% "
            f"for training, {100 * design.tune:g}% for tuning, and the rest held out."
        )
    if accuracy := findings.get(findings.reference, metric="accuracy"):
        yield f"The results rest on {accuracy.patients:,} different held-out patients."
    if merged := [site for site in plan.sites if site not in plan.hospitals]:
        yield f"Patients of {_all(merged)} count in the totals, but not as a hospital."


def _models(plan: Plan) -> Iterator[str]:
    reference, *others = plan.variants
    model = reference.study.model
    yield (
        f"The model (head “{model.head}”, output layer “{model.output}”) was trained by "
        "federated learning."
    )
    if compared := [words for arm, words in _ARMS.items() if arm in reference.arms]:
        yield f"It was compared with {_all(compared)}."
    if others:
        yield f"The same divisions served {_all([variant.name for variant in others])}."


def _calibration(findings: Findings) -> Iterator[str]:
    plan = findings.plan
    design, settings = plan.design, plan.variants[0].study.calibration
    size = f"{100 * design.calibration_share:g}% of each site’s"
    if design.calibration_patients is not None:
        size = f"about {design.calibration_patients:,} over all sites"
    yield (
        f"Each repeat’s held-out patients were divided {counted(design.splits, 'time')} into "
        f"calibration patients ({size}) and test patients."
    )
    if findings.has_test_patients:
        yield "A site with supplied test patients instead tested those, and calibrated on the rest."
    yield (
        f"Each site formed split conformal sets from the {settings.score.upper()} score at α = "
        f"{_all([f'{alpha:g}' for alpha in design.alphas])}, "
        f"with {_GUARANTEES[settings.guarantee]}."
    )
    if settings.gate:
        yield (
            f"Patients whom a gate on the “{settings.ood_score}” score set aside were referred, "
            "and coverage is among the rest."
        )
    if settings.max_error is None:
        yield "Cases whose set held one label were reported, and all others referred."
    else:
        yield f"Learn-then-Test chose whom to report, bounding error at {settings.max_error:g}."
    if settings.defer:
        yield f"The most uncertain {100 * settings.defer:g}% were referred in any case."
    if Arm.FEDERATED in plan.variants[0].arms:
        yield "Pooled, averaged and federation-wide thresholds were computed on the same splits."


def _further(plan: Plan) -> Iterator[str]:
    design = plan.design
    if any(Arm.LEFT_OUT in variant.arms for variant in plan.variants):
        yield (
            "Each hospital was also left out of training in turn. It was measured unadapted, "
            f"adapted without labels, and adapted with {design.left_out_labelled} labelled "
            "patients, who were then not measured; and it calibrated the unadapted model on "
            "rising numbers of its own patients."
        )
    if plan.outside:
        refused = plan.variants[0].study.calibration.among_strangers().gate_share
        yield (
            "Cases from an outside cohort were mixed into each site’s held-out patients to make "
            f"up {100 * design.contamination:g}% of them, in a separate analysis in which "
            f"{CALIBRATING:.0%} calibrated and the gate was set to refuse {refused:.0%} of "
            "in-domain patients."
        )
