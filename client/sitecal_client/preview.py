"""What an operator is shown before approving a study: everything that it can make the site send."""

from dataclasses import dataclass

import tomli_w

from sitecal_client.external.discloses import disclosed_by
from sitecal_client.external.preview import about_model, about_publication
from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import Ledger
from sitecal_client.stages.registry import STEPS
from sitecal_client.stages.scope import in_scope
from sitecal_shared.conformal.phrases import all_but
from sitecal_shared.errors import listing
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.step import SumStep
from sitecal_shared.settings.untrained import settings_in_force
from sitecal_shared.study import Study


@dataclass(frozen=True)
class Preview:
    aim: str
    settings: str  # TOML, with every default spelt out
    model: tuple[str, ...]  # empty where the study trains its own
    publication: tuple[str, ...]
    named: tuple[str, ...]  # sent under the site's name
    summed: tuple[str, ...]  # sent masked
    policy: tuple[str, ...]
    # Set where this site has joined sums with other sites than these, so that it needs consent.
    changed_cohort: str | None


def preview(folder: SiteFolder, proposal: Proposal) -> Preview:
    """Drawn from the steps that this site answers, so it cannot leave one out."""
    study, settings = proposal.study, folder.settings()
    policy = settings.policy.in_study(study)
    asked = [step for step in STEPS.values() if in_scope(step, proposal)]
    again = ", and as many again without ambiguous tiles" * (study.elimination.method == "clusters")
    summed = [
        f"In each of {study.training.rounds} rounds{again}: {step.discloses}"
        if step is steps.TrainRound
        else disclosed_by(step, study)
        for step in asked
        if issubclass(step, SumStep)
    ]
    named = [disclosed_by(step, study) for step in asked if not issubclass(step, SumStep)]
    figures = ", ".join(figure.replace("_", " ") for figure in policy.named_figures) or "none"
    if study.publication:
        drift = " and drift" if "drift" in settings.policy.named_figures else ""
        figures = f"those of the publication table{drift}, and no others"
    return Preview(
        aim=_aim(study),
        settings=tomli_w.dumps(settings_in_force(study)),
        model=about_model(folder, settings, proposal),
        publication=about_publication(folder, policy, proposal),
        named=(*dict.fromkeys(named), "If a step fails here, a fixed code for the kind of fault."),
        summed=tuple(summed),
        policy=(
            f"This site joins only sums over {policy.smallest_cohort} sites or more.",
            f"A figure is shown only if {policy.smallest_cell} patients or more are behind it.",
            f"Figures that may carry this site's name: {figures}.",
        ),
        changed_cohort=None if proposal.joining else _changed_cohort(folder, proposal),
    )


def _aim(study: Study) -> str:
    settings, share = study.calibration, all_but(study.calibration.alpha)
    if study.model.segments:
        claim = f"a mask holds at least {share} of a patient's marked pixels, on average"
    else:
        claim = f"the set of labels holds the true diagnosis at least {share} of the time"
        if settings.guarantee in ("class", "group"):
            claim += ", for each diagnosis"
        if settings.guarantee == "group":
            claim += f" within each level of {settings.group}"
    return f"The guarantee that it seeks, at each site with enough patients: {claim}."


def _changed_cohort(folder: SiteFolder, proposal: Proposal) -> str | None:
    earlier = {site for e in Ledger(folder.ledger).entries for site in e.disclosure.cohort}
    differing = sorted(earlier ^ set(proposal.sites))
    if not earlier or not differing:
        return None
    return (
        f"This site has joined sums before, and this roster differs from them by "
        f"{listing(differing)}. If a sum is repeated on the same patients, subtracting the two "
        "reveals the part of the sites that differ. Without your consent, this site refuses it."
    )
