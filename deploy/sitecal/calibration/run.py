"""`sitecal.calibrate`: thresholds, certificates and a report for any model's probabilities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from sitecal.calibration.mistakes import (
    refuse_unread_site,
    require_calibration_patients,
    warn_if_rounded,
    warn_if_suspect,
)
from sitecal.calibration.thresholds import SiteRows, Thresholds, load_thresholds
from sitecal.simulation.folders import tables_by_site
from sitecal.simulation.inputs import GivenStudy, PathOrFrame, as_columns, as_table, note_idle
from sitecal.simulation.output import require_empty
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.inference import infer_groups
from sitecal_client.cases.probabilities import Predicted, read_probabilities
from sitecal_shared.presets.library import with_preset
from sitecal_shared.results import Results
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.settings.untrained import OF_TRAINING, refuse_idle_settings
from sitecal_shared.settings_file import read_toml, validated, with_changes
from sitecal_shared.storage.documents import load_document
from sitecal_shared.study import Study

ColumnNames = Columns | Mapping[str, object] | None
UNNAMED = {"name": "an unnamed model", "version": "not given"}


@dataclass(frozen=True)
class Calibrated:
    """Every site's thresholds, and how they fared."""

    thresholds: Thresholds = field(repr=False)
    results: Results = field(repr=False)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        thresholds = load_thresholds(Path(folder))
        return cls(thresholds, load_document(Path(folder) / "results.json", Results))

    def predict(
        self,
        table: PathOrFrame,
        *,
        cases: PathOrFrame | None = None,
        site: str | None = None,
        columns: ColumnNames = None,
        probability_columns: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """A set and a decision for each patient. `site` stands for rows that name none."""
        study = self.thresholds.study.for_new_patients
        named = as_columns(columns, None)
        needed = {group: column for group, column in named.groups.items() if group in study.groups}
        new = read_probabilities(
            as_table(table),
            classes=study.classes,
            columns=named.model_copy(update={"groups": needed}),
            named=probability_columns or {},
            groups=list(study.groups),
            need_labels=False,
            details=None if cases is None else as_table(cases),
        )
        if site is None and named.site is None:
            refuse_unread_site(new)
        return self.thresholds.apply(new, site=site)


def calibrate(
    table: PathOrFrame,
    out: str | PathLike[str] | None = None,
    *,
    cases: PathOrFrame | None = None,
    alpha: float | None = None,
    study: GivenStudy = None,
    settings: Mapping[str, object] | None = None,
    model: str | None = None,
    model_version: str | None = None,
    columns: ColumnNames = None,
    probability_columns: Mapping[str, str] | None = None,
    seed: int = 0,
    synthetic: bool = False,
) -> Calibrated:
    """Calibrate each site of `table` on its labelled patients, and write the report to `out`.

    The model must not have seen them: a `split` column can mark those who trained it, and test
    patients. `cases` is a table with any of those columns that `table` lacks.
    `probability_columns` maps a class to its column. Bad input raises SitecalError.
    """
    from sitecal.calibration.sites import calibrate_sites

    if out is not None:
        require_empty(Path(out))
    if alpha is not None:
        validated(CalibrationSettings, {"alpha": alpha}, source="--alpha")
    changes = {**(settings or {}), **({} if alpha is None else {"calibration.alpha": alpha})}
    locked = {"model.locked.name": model, "model.locked.version": model_version}
    changes |= {key: value for key, value in locked.items() if value}
    named = as_columns(columns, None)
    read = partial(
        read_probabilities,
        as_table(table),
        named=probability_columns or {},
        details=None if cases is None else as_table(cases),
    )
    chosen, predicted = _study_and_table(read, study, changes, named)
    rows = predicted.cases
    if named.site is None:
        refuse_unread_site(predicted)
    require_calibration_patients(rows)
    build_cohort(rows.drop_duplicates("label"), chosen)  # names every site's unknown labels at once
    sites = [
        SiteRows.of(name, own, predicted, chosen, seed)
        for name, own in tables_by_site(rows).items()
    ]
    found = calibrate_sites(
        sites,
        chosen,
        seed=seed,
        synthetic=synthetic,
        named_sites=bool((rows["site"] != "").any()),
        has_ood=predicted.ood is not None,
    )
    warn_if_suspect(found.results)
    warn_if_rounded(sites, found.thresholds)
    if out is not None:
        from sitecal.calibration.files import save

        save(Path(out).resolve(), found)
    return Calibrated(found.thresholds, found.results)


def _study_and_table(
    read: Callable[..., Predicted],
    study: GivenStudy,
    changes: Mapping[str, object],
    columns: Columns,
) -> tuple[Study, Predicted]:
    """Classes come from the table unless the study names them, and groups where there is none."""
    source = study if isinstance(study, str | PathLike) else "the study"
    if isinstance(study, str | PathLike):
        study = read_toml(Path(study))
    written: Mapping[str, Any] = study.model_dump() if isinstance(study, Study) else study or {}
    settings = with_changes(_without_training(with_preset(written)), changes)
    # Checks the rest before the table is read; group levels may still come from it.
    stand_ins = {"classes": ("\u2400", "\u2401"), **settings, "calibration": {}}
    draft = validated(Study, stand_ins, source=source, changed=changes)
    if study is None:
        columns = columns.model_copy(update={"groups": _with_usual(columns.groups, draft)})
    predicted = read(
        classes=draft.classes if "classes" in settings else None,
        columns=columns,
        groups=None if study is None else list(draft.groups),
        out_of_domain=draft.out_of_domain,
    )
    if study is None:
        unnamed = predicted.cases.drop(columns=[f"group:{name}" for name in draft.groups])
        settings["groups"] = {**infer_groups(unnamed), **draft.groups}
    settings["classes"] = predicted.classes
    chosen = validated(Study, settings, source=source, changed=changes)
    refuse_idle_settings(chosen)
    note_idle(chosen, written, changes)
    return chosen, predicted


def _without_training(written: Mapping[str, Any]) -> dict[str, Any]:
    """So that a federation's study file serves here too."""
    model = written.get("model")
    locked = model.get("locked") if isinstance(model, dict) else None
    return {
        "name": "Calibration",
        **{
            key: value for key, value in written.items() if key not in (*OF_TRAINING, "publication")
        },
        "model": {"head": "external", "locked": locked or UNNAMED},
    }


def _with_usual(named: Mapping[str, str], study: Study) -> dict[str, str]:
    return {**{group: group for group in study.groups}, **named}
