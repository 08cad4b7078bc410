"""A simulation's study and case table, from what the user gave."""

import logging
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from sitecal.simulation.notices import about_input
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.inference import infer_classes, infer_groups
from sitecal_client.cases.table import read_cases
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.settings_file import read_toml, validated, with_changes
from sitecal_shared.study import Study
from sitecal_shared.text import fold

log = logging.getLogger("sitecal")

Table = Path | pd.DataFrame


def study_and_cases(
    cases: Table,
    *,
    slides: Table | None,
    columns: Columns,
    study: Path | Study | None,
    changes: Mapping[str, object],
) -> tuple[Study, pd.DataFrame]:
    """Classes that the study does not name come from the table, and so do sex and race where
    there is no study at all."""
    written = study.model_dump() if isinstance(study, Study) else read_toml(study) if study else {}
    settings = with_changes(written, changes)
    source = study if isinstance(study, Path) else "the study"
    named = settings.get("groups", {})
    if not isinstance(named, dict):
        raise SitecalError(f'In {source}, write groups as a table: [groups] sex = ["female", ...].')

    frame = read_cases(cases, slides=slides, columns=columns, groups=list(named) if study else None)
    if study is None:
        unnamed = frame.drop(columns=[f"group:{name}" for name in named], errors="ignore")
        groups = {**infer_groups(unnamed), **named}
        if {f"group:{name}" for name in groups} != set(frame.filter(regex="^group:")):
            frame = read_cases(cases, slides=slides, columns=columns, groups=list(groups))
        settings["groups"] = groups
    if "classes" not in settings:
        settings["classes"] = _classes(frame, settings.get("out_of_domain"))
    chosen = validated(Study, settings, source=source)
    # This names every unknown label now, and not site by site.
    for notice in about_input(chosen, frame, build_cohort(frame, chosen)):
        log.warning("%s", notice)
    return chosen, frame


def _classes(frame: pd.DataFrame, out_of_domain: object) -> list[str]:
    refused = out_of_domain if isinstance(out_of_domain, list | tuple) else ()
    folded = {fold(str(label)) for label in refused}
    classes = [label for label in infer_classes(frame) if fold(label) not in folded]
    if len(classes) < 2:
        raise SitecalError(
            f"A study needs two classes or more, and the table's labels give "
            f"{listing(classes) or 'none'}. Name the right column with --label-column."
        )
    return classes
