"""A simulation's study and case table, from what the user gave."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd

from sitecal.simulation.notices import about_input
from sitecal.simulation.pinning import with_backbone_pinned
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.export import write_csv
from sitecal_client.cases.folds import UNUSED
from sitecal_client.cases.inference import infer_classes, infer_groups, refuse_slips
from sitecal_client.cases.reading import GivenTable
from sitecal_client.cases.table import read_cases
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.settings.decoder import USUAL_CLASSES
from sitecal_shared.settings.idle import idle_notices
from sitecal_shared.settings_file import read_toml, validated, with_changes
from sitecal_shared.study import Study
from sitecal_shared.text import fold

log = logging.getLogger("sitecal")

PathOrFrame = str | PathLike[str] | pd.DataFrame
GivenStudy = str | PathLike[str] | Study | Mapping[str, object] | None


def as_table(given: PathOrFrame) -> GivenTable:
    if not isinstance(given, str | PathLike | pd.DataFrame):
        raise SitecalError(f"Give tables as a path or a DataFrame, not a {type(given).__name__}.")
    return given if isinstance(given, pd.DataFrame) else Path(given)


def as_columns(given: Columns | Mapping[str, object] | None, site: str | None) -> Columns:
    columns = validated(Columns, dict(given or {}), source="columns")
    return columns.model_copy(update={"site": site or columns.site})


def as_names(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def study_and_cases(
    cases: GivenTable,
    *,
    slides: GivenTable | None,
    columns: Columns,
    study: GivenStudy,
    changes: Mapping[str, object],
) -> tuple[Study, pd.DataFrame]:
    """Classes that the study does not name come from the table, and so do sex and race where
    there is no study at all."""
    source = Path(study) if isinstance(study, str | PathLike) else "the study"
    settings = with_changes(_written(study), changes)
    refuse_external(settings)
    settings = with_backbone_pinned(settings)
    named = settings.get("groups", {})
    if not isinstance(named, dict):
        raise SitecalError(f'In {source}, write groups as a table: [groups] sex = ["female", ...].')

    items = settings.get("label_level") == "item"
    masks = isinstance(model := settings.get("model"), dict) and model.get("head") == "decoder"
    read = partial(read_cases, cases, slides=slides, columns=columns, items=items, masks=masks)
    if masks:
        settings.setdefault("classes", USUAL_CLASSES)
        return validated(Study, settings, source=source, changed=changes), read(groups=[])
    frame = read(groups=None if study is None else list(named))
    if study is None:
        unnamed = frame.drop(columns=[f"group:{name}" for name in named], errors="ignore")
        groups = {**infer_groups(unnamed), **named}
        if {f"group:{name}" for name in groups} != set(frame.filter(regex="^group:")):
            frame = read(groups=list(groups))
        settings["groups"] = groups
    if "classes" not in settings:
        settings["classes"] = _classes(frame, settings.get("out_of_domain"))
    return validated(Study, settings, source=source, changed=changes), frame


def _written(study: GivenStudy) -> dict[str, object]:
    if isinstance(study, str | PathLike):
        return read_toml(Path(study))
    return study.model_dump() if isinstance(study, Study) else dict(study or {})


def note_idle(chosen: Study, study: GivenStudy, settings: Mapping[str, object] | None) -> None:
    """Of what the user wrote, and not of a preset's settings."""
    for notice in idle_notices(chosen, with_changes(_written(study), settings or {})):
        log.warning("%s", notice)


def refuse_external(settings: Mapping[str, object]) -> None:
    if isinstance(model := settings.get("model"), dict) and model.get("head") == "external":
        raise SitecalError(
            'head = "external" is for a real federation, where each site holds its own '
            "probabilities. With all of them in one table, run: sitecal calibrate"
        )


def check_cases(study: Study, frame: pd.DataFrame) -> None:
    """This names every unknown label now, and not site by site."""
    for notice in about_input(study, frame, build_cohort(frame, study)):
        log.warning("%s", notice)


def note_unused(folds: pd.DataFrame) -> None:
    if len(unused := folds.index[(folds == UNUSED).all(axis="columns")]):
        log.warning(
            "The supplied splits leave out %d patient(s), whose labels are not used: %s.",
            len(unused),
            listing(unused, most=3),
        )


def account_for(
    missing: pd.DataFrame, tables: Mapping[str, pd.DataFrame], listed_in: Path
) -> dict[str, pd.DataFrame]:
    """List the slides that lack features. Returns the sites that have any others."""
    write_csv(missing[["site", "patient", "slide"]], listed_in)
    log.warning(
        "Left out for want of features: %d slide(s), %s. All are listed in %s.",
        len(missing),
        listing(missing["slide"], most=3),
        listed_in,
    )
    lost = set(missing["slide"])
    empty = [name for name, rows in tables.items() if lost.issuperset(rows["slide"])]
    if empty:
        log.warning("No slide has features at %s, which takes no part.", listing(empty, most=20))
    return {name: rows for name, rows in tables.items() if name not in empty}


def _classes(frame: pd.DataFrame, out_of_domain: object) -> list[str]:
    refused = out_of_domain if isinstance(out_of_domain, list | tuple) else ()
    folded = {fold(str(label)) for label in refused}
    classes = [label for label in infer_classes(frame) if fold(label) not in folded]
    if len(classes) < 2:
        raise SitecalError(
            f"A study needs two classes or more, and the table's labels give "
            f"{listing(classes) or 'none'}. Name the right column with --label-column."
        )
    refuse_slips(frame, classes)
    return classes
