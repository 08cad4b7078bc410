"""A study file as a proposal: of a new model, of another tool's, or of one that is finished."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sitecal_server.service.coordinator import Coordinator
from sitecal_server.shared_model import SharedModel
from sitecal_server.store.checkpoints import load_checkpoint
from sitecal_server.store.queue import entries_of
from sitecal_server.store.records import State
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.pinning import OPEN_SETTINGS
from sitecal_shared.settings.untrained import refuse_idle_settings
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study
from sitecal_shared.text import fold

_FOR_VALIDATE_ALONE = re.compile(r"repeat|fold|splits|le(ave|ft).*out")


def read_study(
    written: Mapping[str, Any], *, source: str | Path, model: SharedModel | None = None
) -> Study:
    """With a `model`, whatever the file leaves out is as in the study that made it."""
    _refuse_repeats(written)
    if model is None:
        study = validated(Study, written, source=source)
        if study.model.locked:
            refuse_idle_settings(study)
        return study
    made_by = model.study.model_dump(exclude={"publication"})
    settings = made_by | {"name": f"Evaluation of {model.pin.study_name}"[:200]} | dict(written)
    for section, inherited in made_by.items():
        changes = written.get(section)
        if section != "groups" and isinstance(inherited, dict) and isinstance(changes, dict):
            settings[section] = inherited | changes
    study = validated(Study, settings, source=source)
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
