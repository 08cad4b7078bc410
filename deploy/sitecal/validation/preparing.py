"""Reading and packing a study's data, so that bad input is refused before anything trains."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sitecal.simulation.folders import resolve_roles, spelt_as, tables_by_site
from sitecal.simulation.inputs import account_for, check_cases, note_unused
from sitecal.simulation.output import BAGS
from sitecal.simulation.slides import as_features, refuse_slides
from sitecal.validation.dividing import FOLD_PREFIX, shuffled
from sitecal.validation.manifest import Request, Sources
from sitecal.validation.materials import Materials
from sitecal.validation.outside import read_outside
from sitecal.validation.packed import Packing, pack_once
from sitecal.validation.plan import Arm, Plan, Variant
from sitecal.validation.variants import changed_study, digest, named_arms, require_distinct
from sitecal_client.bags.features import open_features
from sitecal_client.cases.folds import column_folds, with_fold
from sitecal_client.cases.split_files import file_folds
from sitecal_server.rounds.ongoing import Progress
from sitecal_shared.errors import SitecalError
from sitecal_shared.presets.library import Change, changes_of

PACKED, MISSING = "packed", "missing.csv"


@dataclass(frozen=True)
class Prepared:
    materials: Materials
    cases: pd.DataFrame
    outside: pd.DataFrame | None
    digests: dict[str, str]


class Folds(NamedTuple):
    splits: pd.DataFrame  # a row for each patient, and a column for each supplied fold
    origin: str | None


def read_folds(sources: Sources, frame: pd.DataFrame) -> Folds:
    if sources.splits and sources.fold_column:
        raise SitecalError("Give --splits or --fold-column, not both.")
    if sources.splits:
        folds = file_folds(sources.splits, frame)
        return Folds(folds, f"{len(folds.columns)} split file(s)")
    if pattern := sources.fold_column:
        folds = column_folds(pattern, sources.cases, slides=sources.slides, columns=sources.columns)
        return Folds(folds, f"{len(folds.columns)} fold(s) in the column(s) {pattern}")
    if (frame["split"] != "").any():
        return Folds(frame.groupby("patient")[["split"]].first(), "the table's split column")
    return Folds(pd.DataFrame(), None)


def prepare(
    request: Request, frame: pd.DataFrame, supplied: Folds, out: Path, progress: Progress
) -> Prepared:
    sources = request.sources
    changes = (Change(name=request.reference, compare=request.compare), *request.variants)
    require_distinct([change.name for change in changes])
    studies = [changed_study(request.study, change) for change in changes]
    usual = (Arm.FEDERATED,) if Arm.FEDERATED in request.compare else request.compare
    arms = [named_arms(change.compare) or usual for change in changes]

    folds, folds_from = supplied
    check_cases(request.study, with_fold(frame, folds.iloc[:, 0]) if folds_from else frame)
    if folds_from:
        note_unused(folds)
    tables = tables_by_site(frame)
    roles = resolve_roles(request.roles, tables)
    not_hospitals = spelt_as(request.design.not_hospitals, tables, "--not-hospital names")
    outside = read_outside(sources, frame)
    embedding = sources.embedding.model_dump(exclude_unset=True)
    base, _, progress = as_features(
        sources.features, list(frame["slide"]), out / BAGS, sources.encoder, embedding, progress
    )
    assert isinstance(base, Path)
    progress("Packing the features", 0)
    paths = [change.features or base for change in changes]
    cases, by_path = _packed(tables, paths, out)
    digests = {"the case table": _table_digest(cases)}
    for number in range(len(folds.columns)):
        cases[f"{FOLD_PREFIX}{number}"] = cases["patient"].map(folds.iloc[:, number])
    digests["the supplied splits"] = _table_digest(cases.filter(like=FOLD_PREFIX))
    digests["the outside cohort's table"] = _table_digest(outside.rows) if outside else digest()

    common = digest(request.shaping, digests)
    variants, packings, outside_packings = [], {}, {}
    for change, study, own_arms, path in zip(changes, studies, arms, paths, strict=True):
        whose = f" of {change.name!r}" if change.features else ""
        packing = packings[change.name] = by_path[path]
        digests[f"the features{whose}"] = packing.sha256
        extra = outside.packing_for(change, packing, out / PACKED) if outside else None
        if extra:
            outside_packings[change.name] = extra
            digests[f"the outside cohort's features{whose}"] = extra.sha256
        variant = Variant(
            name=change.name,
            changes=changes_of(change),
            study=study,
            arms=own_arms,
            features=change.features.name if change.features else None,
            note=change.note,
            inputs_sha256=digest(common, packing.sha256, extra and extra.sha256),
        )
        variants.append(variant)
    plan = Plan(
        study=request.study,
        variants=tuple(variants),
        design=request.design.model_copy(update={"not_hospitals": tuple(not_hospitals)}),
        seed=request.seed,
        sites=tuple(tables_by_site(cases)),
        synthetic=request.synthetic,
        folds=folds_from,
        outside=outside is not None,
        has_patient_ids=frame.attrs["patient_ids"],
        presets=request.presets,
    )
    materials = Materials(
        plan=plan,
        roles=roles,
        packings={one.sha256: one for one in (*packings.values(), *outside_packings.values())},
        features={name: one.sha256 for name, one in packings.items()},
        outside_features={name: one.sha256 for name, one in outside_packings.items()},
    )
    if request.design.shuffle_labels:
        cases = shuffled(cases, request.seed)
    return Prepared(materials, cases, outside.rows if outside else None, digests)


def _packed(
    tables: Mapping[str, pd.DataFrame], paths: list[Path], out: Path
) -> tuple[pd.DataFrame, dict[Path, Packing]]:
    """Only the slides that every variant has features for, so that all can be paired."""
    frame = pd.concat([rows.sort_values(["patient", "slide"]) for rows in tables.values()])
    for path in paths:
        refuse_slides(path)
    opened = {path: open_features(path) for path in dict.fromkeys(paths)}
    listed = list(frame["slide"])
    lost = frame["slide"].isin(
        {s for one in opened.values() for s in one.require_some(listed).missing}
    )
    if lost.all():
        raise SitecalError("No slide has features for every variant. Check their feature folders.")
    if lost.any():
        account_for(frame[lost], tables, out / MISSING)
    frame = frame[~lost].reset_index(drop=True)
    slides = list(frame["slide"])
    return frame, {path: pack_once(path, one, slides, out / PACKED) for path, one in opened.items()}


def _table_digest(frame: pd.DataFrame) -> str:
    """Of what was read, so that saving a table again or adding other columns changes nothing."""
    return hashlib.sha256(frame.to_csv(index=False, lineterminator="\n").encode()).hexdigest()
