"""`sitecal.validate`: many federations on one table, and the report that compares them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import pandas as pd

from sitecal.simulation.inputs import (
    GivenStudy,
    PathOrFrame,
    as_columns,
    as_names,
    note_idle,
    study_and_cases,
)
from sitecal.simulation.slides import part_of
from sitecal.validation.conducting import INPUTS, conduct, held
from sitecal.validation.earlier import REPORT
from sitecal.validation.followed import presets_followed
from sitecal.validation.frames import kept
from sitecal.validation.manifest import MANIFEST, Manifest, Request, Sources
from sitecal.validation.plan import Arm, Design, Plan
from sitecal.validation.preparing import read_folds
from sitecal.validation.runs import load_runs
from sitecal.validation.variants import GivenVariants, combined, named_arms, refuse_unsupported
from sitecal_client.adaptation.layout import require_umap
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.table import read_cases
from sitecal_server.rounds.ongoing import Progress
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings_file import validated
from sitecal_shared.storage.documents import load_document

log = logging.getLogger("sitecal")

AnyPath = str | PathLike[str]
DESIGN = "design."
_RUNNING = 0.9  # of the progress bar; the report has the rest


@dataclass(frozen=True)
class Validation:
    plan: Plan = field(repr=False)
    summary: str = field(repr=False)
    report: Path
    manifest: Path

    def scores(self, *, variant: str | None = None, arm: str | None = None) -> pd.DataFrame:
        """Every scored patient of every run, in one table."""
        runs = load_runs(
            self.report.parent, self.plan, variant=variant, arm=Arm(arm) if arm else None
        )
        tables = [run.patients.assign(**run.key.model_dump(mode="json")) for run in runs]
        if not tables:
            raise SitecalError(f"This study has no runs of variant={variant!r}, arm={arm!r}.")
        return pd.concat(tables, ignore_index=True)


def validate(
    cases: PathOrFrame,
    features: PathOrFrame,
    out: AnyPath,
    *,
    study: GivenStudy = None,
    preset: str | Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    variants: GivenVariants = None,
    compare: str | Sequence[str] = (),
    repeats: int | None = None,
    not_hospitals: str | Sequence[str] = (),
    shuffle_labels: bool = False,
    site_column: str | None = None,
    seed: int = 0,
    roles: Mapping[str, str] | None = None,
    slides: PathOrFrame | None = None,
    columns: Columns | Mapping[str, object] | None = None,
    splits: AnyPath | Sequence[AnyPath] = (),
    fold_column: str | None = None,
    outside_cases: PathOrFrame | None = None,
    outside_features: PathOrFrame | None = None,
    encoder: AnyPath | None = None,
    embedding: Mapping[str, object] | None = None,
    synthetic: bool = False,
    workers: int | None = None,
    progress: Progress = lambda doing, done: None,
) -> Validation:
    """Repeat a study over many splits, compare ways of training it, and write a report to `out`.

    The inputs are `simulate`'s. `settings` also takes the design's, as in {"design.splits": 100}.
    `variants` is a TOML file, or a list such as [{"name": "Mean", "settings": {"model.head":
    "mean"}}]. `compare` chooses among "federated", "pooled", "alone", "hospital-only" and
    "left-out". Called again on the same `out`, it makes only the runs that are not there.
    """
    out, presets = Path(out).absolute(), as_names(preset)
    progress("Reading the cases", 0)
    written = combined(presets, variants)
    changes = {**written.settings, **(settings or {})}
    design = written.design | {
        key.removeprefix(DESIGN): changes.pop(key)
        for key in list(changes)
        if key.startswith(DESIGN)
    }
    asked = {"not_hospitals": as_names(not_hospitals), "shuffle_labels": shuffle_labels}
    design |= {name: value for name, value in asked.items() if value}
    with held(out):
        given = {
            "cases": cases,
            "features": features,
            "slides": slides,
            "outside_cases": outside_cases,
            "outside_features": outside_features,
        }
        files = [splits] if isinstance(splits, str | PathLike) else splits
        described = {
            **{
                name: kept(table, out / INPUTS, text="features" not in name)
                for name, table in given.items()
                if table is not None
            },
            "columns": as_columns(columns, site_column),
            "encoder": None if encoder is None else _encoder(encoder),
            "embedding": embedding or {},
            "splits": [Path(file).absolute() for file in files],
            "fold_column": fold_column,
        }
        sources = validated(Sources, described, source="the options")
        chosen, frame = study_and_cases(
            sources.cases,
            slides=sources.slides,
            columns=_columns(sources),
            study=study,
            changes=changes,
        )
        refuse_unsupported(chosen)
        if not written.variants:  # which may switch a part on
            own = {key: value for key, value in (settings or {}).items() if key in changes}
            note_idle(chosen, study, own)
        folds = read_folds(sources, frame)
        if sources.splits or fold_column:
            design.setdefault("repeats", len(folds.splits.columns))
        if repeats is not None:
            design["repeats"] = repeats
        design.setdefault("alphas", chosen.calibration.alphas)
        designed = validated(Design, design, source="the design")
        request = {
            "sources": sources,
            "study": chosen,
            "reference": written.reference or "Default",
            "compare": named_arms(as_names(compare) or written.compare) or tuple(Arm),
            "variants": written.variants,
            "design": designed,
            "seed": seed,
            "roles": roles or {},
            "synthetic": synthetic,
            "presets": tuple(presets_followed(presets, study, variants, chosen, designed)),
        }
        checked = validated(Request, request, source="the options")
        if checked.design.umap:
            require_umap()
        plan = conduct(
            checked, frame, folds, out, workers=workers, progress=part_of(progress, 0, _RUNNING)
        )
        return _reported(out, plan, progress)


def revalidate(
    manifest: AnyPath,
    out: AnyPath,
    *,
    cases: AnyPath | None = None,
    features: AnyPath | None = None,
    workers: int | None = None,
    progress: Progress = lambda doing, done: None,
) -> Validation:
    """Run a manifest's study again. `cases` and `features` say where its data have moved."""
    out = Path(out).absolute()
    progress("Reading the cases", 0)
    if not Path(manifest).is_file():
        raise SitecalError(f"{manifest} is not a file. Give a validation study's {MANIFEST}.")
    original = load_document(Path(manifest), Manifest)
    if differences := list(original.changed_versions()):
        log.warning("Figures may differ from the original's: %s.", "; ".join(differences))
    moved = {"cases": cases, "features": features}
    sources = original.request.sources.model_copy(
        update={name: Path(path).absolute() for name, path in moved.items() if path}
    )
    request = original.request.model_copy(update={"sources": sources})
    with held(out):
        groups = list(request.study.groups)
        frame = read_cases(
            sources.cases, slides=sources.slides, columns=_columns(sources), groups=groups
        )
        folds, running = read_folds(sources, frame), part_of(progress, 0, _RUNNING)
        plan = conduct(
            request, frame, folds, out, original=original, workers=workers, progress=running
        )
        return _reported(out, plan, progress)


def _columns(sources: Sources) -> Columns:
    """Supplied folds take the place of a split column."""
    unread = {"split": ""} if sources.splits or sources.fold_column else {}
    return sources.columns.model_copy(update=unread)


def _encoder(given: AnyPath) -> str:
    """A name, or a folder that can be found from anywhere."""
    return str(Path(given).absolute() if given and Path(given).is_dir() else given)


def _reported(out: Path, plan: Plan, progress: Progress) -> Validation:
    from sitecal.validation.report.write import write_report  # matplotlib is slow to import

    summary = write_report(out, part_of(progress, _RUNNING, 1))
    return Validation(plan, summary, out / REPORT, out / MANIFEST)
