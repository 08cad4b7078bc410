"""What guarantee a site's patient numbers can support, before any model exists.

Only a model can say whom the domain check will set aside. How many follows from the numbers, so
the product's gates are run many times on random distances.
"""

from dataclasses import dataclass, replace

import numpy as np

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.items import representatives
from sitecal_client.cases.splits import Assignment
from sitecal_client.external.splits import site_splits
from sitecal_client.readiness.finding import Finding, counted, ok_unless
from sitecal_client.readiness.inputs import STAND_INS, Inputs
from sitecal_client.setting_aside import with_aside
from sitecal_shared.arrays import Ints
from sitecal_shared.conformal.gate import passing, small_site_gate, tuning_gate
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.conformal.risk import fewest_for_domain, fewest_for_risk, miss_costs
from sitecal_shared.conformal.strata import level_names
from sitecal_shared.names import FEW
from sitecal_shared.roles import Role, Split
from sitecal_shared.study import Study

DRAWS = 400
SURE = 0.95
PARTS = {split: f"to {split}" for split in Split} | {Split.ASIDE: "set aside"}


@dataclass(frozen=True)
class Prospect:
    """For all of a site's calibration patients, or for those of one class."""

    patients: int
    passing: int  # the median, after the domain check
    fewest: int
    chance: float  # that enough pass

    @classmethod
    def of(cls, patients: int, passed: Ints, fewest: int) -> "Prospect":
        median = int(np.quantile(passed, 0.5, method="lower"))
        return cls(int(patients), median, fewest, float(np.mean(passed >= fewest)))

    @property
    def needed(self) -> int:
        return max(self.fewest - self.passing, 0)

    def __str__(self) -> str:
        if self.needed:
            return f"{self.needed:,} more"
        return "yes" if self.chance >= SURE else f"{round(self.chance, 1):.0%} likely"


@dataclass(frozen=True)
class Outlook:
    assignment: Assignment
    overall: Prospect
    classes: dict[str, Prospect]  # by class, or by class and level under a group guarantee


def outlook(cohort: Cohort, study: Study, assignment: Assignment) -> Outlook:
    settings, fewest = study.calibration, fewest_patients(study.calibration)
    rows = assignment.rows(Split.CALIBRATE)
    if assignment.role is Role.PREDICT and np.count_nonzero(cohort.labels >= 0) < fewest:
        rows = assignment.rows(Split.PREDICT)  # they will calibrate once there are enough
    rows = rows[cohort.labels[rows] >= 0]

    names, cells = list(study.classes), cohort.labels[rows]
    if settings.group:
        cells = cells + len(names) * cohort.levels[settings.group][rows]
        names = [f"{name}, {level}" for level in level_names(study) for name in names]
    rng, tuning = np.random.default_rng(0), len(assignment.rows(Split.TUNE))
    passed = np.zeros((DRAWS, len(names)), np.int64)
    for draw in passed:
        distances = rng.random(len(rows))
        gate = tuning_gate(rng.random(tuning), calibration_patients=len(rows), settings=settings)
        if gate is None and settings.gate:
            gate = small_site_gate(distances, settings)
        draw += np.bincount(cells[passing(gate, distances)], minlength=len(names))

    in_all = fewest
    if settings.miss_risk is not None:
        in_all = max(fewest, fewest_for_risk(settings.miss_risk, miss_costs(study).max()))
    counts = np.bincount(cells, minlength=len(names))
    return Outlook(
        assignment,
        overall=Prospect.of(len(rows), passed.sum(axis=1), in_all),
        classes={
            name: Prospect.of(counts[cell], passed[:, cell], fewest)
            for cell, name in enumerate(names)
            if name not in STAND_INS
        },
    )


def outlooks(inputs: Inputs) -> tuple[Study, Cohort, dict[float, Outlook]]:
    """Had the study chosen each α, its own first."""
    coming, key = inputs.coming_sums(), inputs.split_key()
    study, cohort, trains = coming.study, coming.cohort, coming.trains
    aside = {cohort.patients[row] for row in inputs.assignment().rows(Split.ASIDE)}
    if cohort.of_items:  # a guarantee counts patients
        kept = representatives(cohort, np.flatnonzero(cohort.labels >= 0), key)
        others = np.setdiff1d(np.arange(len(cohort)), kept)
        cohort = cohort.without_slides(cohort.names(others))
    found = {}
    for alpha in study.calibration.alphas:
        settings = study.calibration.model_copy(update={"alpha": alpha})
        at_alpha = study.model_copy(update={"calibration": settings})
        assignment = site_splits(
            cohort, at_alpha, inputs.settings(), key, late=inputs.late, trains=trains
        )
        found[alpha] = outlook(cohort, at_alpha, with_aside(assignment, cohort, aside))
    return study, cohort, found


def check_guarantee(inputs: Inputs) -> Finding:
    study, cohort, by_alpha = outlooks(inputs)
    own = by_alpha[study.calibration.alpha]
    sizes = ((split, len(own.assignment.rows(split))) for split in Split)
    summary = (
        f"The site's role is {own.assignment.role}: "
        f"{', '.join(f'{size:,} {PARTS[split]}' for split, size in sizes if size)}. "
        "Below, 'more' counts calibration patients who pass the domain check (the gate)."
    )
    lines = [("Overall", [each.overall for each in by_alpha.values()])]
    lacking = [name for name, prospect in own.classes.items() if not prospect.patients]
    labels = {name: name for name in own.classes if len(lacking) <= FEW or name not in lacking}
    if len(lacking) > FEW:  # they all fare alike
        labels[lacking[0]] = f"Each of {len(lacking)} others"
    lines += [(labels[name], [each.classes[name] for each in by_alpha.values()]) for name in labels]
    table = (
        ("Guarantee", "Calibrate", "Pass gate", *(f"alpha {alpha:g}" for alpha in by_alpha)),
        *(
            (name, f"{row[0].patients:,}", f"about {row[0].passing:,}", *map(str, row))
            for name, row in lines
        ),
    )
    return replace(ok_unless(_concerns(study, cohort, own), summary), table=table)


def _concerns(study: Study, cohort: Cohort, own: Outlook) -> list[str]:
    settings, overall, concerns = study.calibration, own.overall, []
    if own.assignment.role is Role.PREDICT and not overall.patients and (cohort.labels >= 0).any():
        return [
            "No labelled patient calibrates, so nothing is guaranteed and every patient is "
            "referred. To change that, remove the role from site.toml, or 'test' from the table."
        ]
    short = sum(prospect.chance < SURE for prospect in own.classes.values())
    if overall.chance < SURE:
        concerns.append(
            f"At alpha {settings.alpha:g}, every patient is referred unless "
            f"{counted(overall.fewest, 'calibration patient')} pass the gate."
        )
    elif short and settings.guarantee != "overall":
        fate = "has no guarantee of its own" if settings.guarantee == "auto" else "is in every set"
        if settings.guarantee == "class":
            fate += " or is pooled with other rare classes"
        concerns.append(
            f"At alpha {settings.alpha:g}, a class {fate} unless {fewest_patients(settings):,} of "
            "its calibration patients pass the gate."
        )
    if concerns:
        concerns.append("Add labelled patients as they come, without choosing among them.")
        if own.assignment.role is Role.TRAIN:
            concerns[-1] += (
                ' About a third of a training site\'s calibrate; with role = "calibrate" in '
                "site.toml all do, and the site does not train."
            )
    strangers = int((cohort.labels[own.assignment.rows(Split.CALIBRATE)] == OUT_OF_DOMAIN).sum())
    if strangers and (worst := fewest_for_domain(strangers, settings.alpha)) > overall.passing:
        concerns.append(
            f"Each out-of-domain patient whom the gate misses raises the number needed. If it "
            f"misses all {strangers:,}, the overall guarantee needs {worst:,}."
        )
    return concerns
