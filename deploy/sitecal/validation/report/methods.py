"""The study as a paper's methods."""

from collections.abc import Iterator
from importlib.metadata import version

from sitecal.validation.analysis.domain import CALIBRATING
from sitecal.validation.analysis.findings import FEWEST_FOR_VERDICT, Findings
from sitecal.validation.plan import Arm, Plan
from sitecal.validation.report.model_methods import all_of, model, presets, variants
from sitecal.validation.report.sections.cohort import census
from sitecal.validation.report.wording import BY_SLIDE
from sitecal_shared.names import FEW
from sitecal_shared.report.wording import counted

_GUARANTEES = {
    "auto": "one threshold for the site, raised for each class to the site’s own threshold for "
    "that class or, where it had too few patients, the federation’s",
    "overall": "one threshold for the site",
    "class": "one threshold for each class",
    "group": "one threshold for each class in each level of a group",
}


def methods_text(findings: Findings) -> str:
    plan = findings.plan
    intervals = (
        f"Figures are means over repeats. Their 95% intervals come from {findings.draws:,} draws "
        "of a Bayesian bootstrap that gave each patient one weight across all repeats, splits and "
        "models, so differences are paired. They allow for each patient’s influence on the "
        "thresholds, take the trained models as given, and are not adjusted for multiple "
        "comparisons. A difference was called clear only if it rested on "
        f"{FEWEST_FOR_VERDICT} patients or more and survived a Bonferroni widening of its "
        "interval. "
        f"The analysis used sitecal {version('sitecal')} with seed {plan.seed}."
    )
    paragraphs = [
        " ".join(_cohort(findings)),
        *presets(plan),
        " ".join([*model(findings), *variants(findings)]),
        " ".join([*_calibration(findings), *_further(plan)]),
        intervals,
    ]
    return "\n\n".join(filter(None, paragraphs))


def _cohort(findings: Findings) -> Iterator[str]:
    plan, design = findings.plan, findings.plan.design
    unit = "patient" if plan.has_patient_ids else "slide"
    sizes = census(findings).groupby("class", sort=False)["patients"].sum()
    each = "; ".join(f"{name}, {size:,}" for name, size in sizes.items())
    if len(sizes) > FEW:
        each = f"{len(sizes)} classes, of {sizes.min():,} to {sizes.max():,} {unit}s each"
    yield (
        f"We studied {counted(int(sizes.sum()), f'labelled {unit}')} ({each}) at "
        f"{counted(len(plan.sites), 'site')}, in {counted(design.repeats, 'repeat')}."
    )
    if not plan.has_patient_ids:
        yield BY_SLIDE
    if plan.synthetic:
        yield "All data were synthetic."
    if design.shuffle_labels:
        yield "As a control, labels were shuffled among the patients."
    if plan.folds:
        yield f"Patients were divided as supplied ({plan.folds})."
    else:
        yield (
            f"In each repeat, a training site’s patients were divided at random: "
            f"{100 * design.train:g}% for training, {100 * design.tune:g}% for tuning, and the "
            "rest held out."
        )
    if accuracy := findings.get(findings.reference, metric="accuracy"):
        yield f"The results rest on {accuracy.patients:,} different held-out {unit}s."
    if merged := [site for site in plan.sites if site not in plan.hospitals]:
        yield f"Patients of {all_of(merged)} count in the totals, but not as a hospital."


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
        f"{all_of([f'{alpha:g}' for alpha in design.alphas])}, "
        f"with {_GUARANTEES[settings.guarantee]}."
    )
    if settings.gate:
        yield (
            f"Patients whom a domain check on the “{settings.ood_score}” score set aside were "
            "referred, and coverage is among the rest."
        )
    if settings.max_error is None:
        yield "Cases whose set held only the likeliest label were reported, and others referred."
    else:
        yield f"Learn-then-Test chose whom to report, bounding error at {settings.max_error:g}."
    if settings.defer:
        yield f"The most uncertain {100 * settings.defer:g}% were referred in any case."
    if Arm.FEDERATED in plan.variants[0].arms and len(plan.sites) > 1:
        yield "Pooled, averaged and federation-wide thresholds were computed on the same splits."


def _further(plan: Plan) -> Iterator[str]:
    design = plan.design
    if len(plan.sites) > 1 and any(Arm.LEFT_OUT in variant.arms for variant in plan.variants):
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
            f"{CALIBRATING:.0%} calibrated and the domain check was set to refuse "
            f"{refused:.0%} of in-domain patients."
        )
