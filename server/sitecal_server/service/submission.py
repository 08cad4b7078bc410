"""A study file as a proposal: of a new model, of another tool's, or of one that is finished."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from sitecal_server.service.coordinator import Coordinator
from sitecal_server.shared_model import SharedModel
from sitecal_server.store.checkpoints import load_checkpoint
from sitecal_server.store.queue import entries_of
from sitecal_server.store.records import State
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.membership import DEFAULT_COHORT
from sitecal_shared.protocol.pinning import OPEN_SETTINGS
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.report.wording import counted, target
from sitecal_shared.settings.untrained import refuse_idle_settings
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study
from sitecal_shared.text import fold

_FOR_VALIDATE_ALONE = re.compile(r"repeat|fold|splits|le(ave|ft).*out")


def read_study(
    written: Mapping[str, Any],
    *,
    source: str | Path,
    model: SharedModel | None = None,
    assigned: Collection[str] = (),
) -> Study:
    """With a `model`, whatever the file leaves out is as in the study that made it.

    `assigned` holds the keys that came from --set.
    """
    _refuse_repeats(written)
    if model is None:
        study = validated(Study, written, source=source, changed=assigned)
        if study.model.locked:
            refuse_idle_settings(study)
        return study
    made_by = model.study.model_dump(exclude={"publication"})
    settings = made_by | {"name": f"Evaluation of {model.pin.study_name}"[:200]} | dict(written)
    for section, inherited in made_by.items():
        changes = written.get(section)
        if section != "groups" and isinstance(inherited, dict) and isinstance(changes, dict):
            settings[section] = inherited | changes
    study = validated(Study, settings, source=source, changed=assigned)
    fixed = [name for name in Study.model_fields if name not in OPEN_SETTINGS]
    if study.adaptation.method != "none":
        fixed.append("adaptation")
    if changed := [name for name in fixed if getattr(study, name) != getattr(model.study, name)]:
        raise SitecalError(
            f"In {source}, {changed[0]} differs from the study that made the model, which is "
            "evaluated as it is. Leave it out"
            + (', or set adaptation.method = "none".' if changed[0] == "adaptation" else ".")
        )
    return study


def promise(study: Study) -> str:
    """What the study asks each site to guarantee."""
    coverage = target(study.calibration.alpha)
    if study.model.segments:
        return f"Each site calibrates its masks to hold on average {coverage} of the structure."
    whom = "a patient's items" if study.label_level == "item" else "patients"
    return (
        f"Each site calibrates its sets to hold the true class for at least {coverage} of {whom}, "
        "on average."
    )


def too_few_sites(proposal: Proposal) -> Iterator[str]:
    """A warning and no refusal: only the sites know their policies."""
    if len(proposal.sites) < DEFAULT_COHORT:
        lost = "cannot train" if proposal.trains else "gives no figures over all sites"
        yield (
            f"With {counted(len(proposal.sites), 'site')}, this study {lost} unless each lowers "
            f"its policy.smallest_cohort from {DEFAULT_COHORT}. No site can be added to its "
            "roster: to have more, cancel it and submit it again."
        )


def finished_model(coordinator: Coordinator, study: str) -> SharedModel:
    with coordinator.store.reading() as session:
        entry = entries_of(session, study)[0]
        checkpoint = load_checkpoint(session, entry.study_id)
    if locked := entry.proposal.study.model.locked:
        raise SitecalError(
            f"Study {entry.study_id} is of {locked}, which the coordinator does not hold. To "
            "evaluate that at other sites, submit its study file again, without a model."
        )
    if entry.state is not State.FINISHED or checkpoint is None:
        raise SitecalError(f"Study {entry.study_id} is {entry.state}, so it has no model yet.")
    return SharedModel.of(entry.proposal, checkpoint)


def _refuse_repeats(written: Mapping[str, Any]) -> None:
    sections = (value for name, value in written.items() if name != "groups")
    for key in (
        key for table in (written, *sections) if isinstance(table, Mapping) for key in table
    ):
        if _FOR_VALIDATE_ALONE.match(fold(key)):
            raise SitecalError(
                f"A study among real hospitals cannot have {key!r}. Repeating it on other splits, "
                "or leaving one hospital out, gives sums that differ by a few patients or by one "
                "site, and subtracting them would expose those. Remove it. With a cohort that "
                "you hold yourself, use `sitecal validate`."
            )
