"""Erasing one patient from everything that sitecal keeps at a site."""

import re
from contextlib import suppress
from pathlib import Path

from sqlalchemy import delete, select, update

from sitecal_client.cases.table import columns_of, read_cases
from sitecal_client.daily.erasure.copies import erase_copies, simulated_table, slides_in
from sitecal_client.daily.erasure.withdrawal import usage_files, withdraw_releases
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.daily.listing import read_listing
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import cases, predictions, progress, slides
from sitecal_client.earlier_sums import EarlierSums
from sitecal_client.folder import SiteFolder
from sitecal_client.release.kept_bags import KeptBags
from sitecal_client.release.manifest import load_manifest, release_names
from sitecal_client.release.usage import read_usage
from sitecal_shared.conformal.changes import what_changed
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.roles import Split


class ShapedModel(Record):
    study: str
    study_id: str
    how: str  # "trained", "tuned", "adapted" or, in daily use, "readapted"
    in_precision: bool  # SNGP's, which is kept here and can tell that they trained


class Erasure(Record):
    again: bool  # they had been forgotten before
    slides: tuple[str, ...]
    shaped: tuple[ShapedModel, ...]  # these cannot be untrained
    replaced: dict[str, str]  # each withdrawn release, and its replacement
    changes: dict[str, tuple[str, ...]]  # for each replacement, what it does differently
    stopped_studies: tuple[str, ...]  # unfinished, and to be submitted again
    untouched: tuple[Path, ...]  # the operator's own tables and features


def forget(store: Store, patient: str) -> Erasure:
    """Waits for a study's step to end. If it is cut short, running it again completes it."""
    folder = store.folder
    with folder.lock():
        forgotten = Forgotten(folder)
        known, again = _slides_of(store, patient), forgotten.has_patient(patient)
        if known is None and not again:
            raise SitecalError(
                f"This site knows no patient {patient!r}. Give the id exactly as the case table "
                "has it, with its letter case and leading zeros."
            )
        own = sorted(filter(None, known or ()))
        shaped = _shaped_models(folder, patient)
        unfinished = [study for study in folder.studies() if not study.results.exists()]
        stopped = [study.root.name for study in unfinished if slides_in(study.cases, patient)]

        # First, so that from here on nothing reads them in.
        forgotten.add(patients=[patient], slides=own)
        before = {name: load_manifest(folder, name).calibration for name in release_names(folder)}
        replaced = withdraw_releases(store, patient)
        changes = {
            new: tuple(what_changed(before[old], load_manifest(folder, new).calibration))
            for old, new in replaced.items()
        }
        KeptBags(folder).erase(patient, own)
        EarlierSums(folder).erase(patient)
        erase_copies(folder, patient, own)
        _erase_from_database(store, patient, forgotten)
    return Erasure(
        again=again,
        slides=tuple(own),
        shaped=shaped,
        replaced=replaced,
        changes=changes,
        stopped_studies=tuple(stopped),
        untouched=_operators_own(folder),
    )


def _slides_of(store: Store, patient: str) -> set[str] | None:
    """None if nothing here knows the patient."""
    folder, settings = store.folder, store.folder.settings()
    found = {slide for study in folder.studies() for slide in slides_in(study.cases, patient)}
    found.update(KeptBags(folder).slides_of(patient))
    # The operator's own tables may be away or faulty, which must not stop an erasure.
    with suppress(SitecalError):
        rows = read_cases(
            folder.root / settings.cases,
            slides=settings.slides and folder.root / settings.slides,
            columns=columns_of(folder.root / settings.cases, settings.columns),
            need_labels=False,
            items=True,
        )
        found.update(rows["slide"][rows["patient"] == patient])
    with suppress(SitecalError):
        listing = settings.watch and read_listing(folder, settings, settings.watch)
        if listing and patient in listing.entries:
            found.update(listing.entries[patient].slides or [""])
    with store.reading() as connection:
        case = select(cases.c.id).filter_by(patient=patient).scalar_subquery()
        found.update(connection.scalars(select(slides.c.name).where(slides.c.case_id == case)))
        for earlier in connection.scalars(
            select(predictions.c.slides).where(predictions.c.case_id == case)
        ):
            found.update(earlier)
        if found:
            named_after = re.compile(rf"(?<![^\W_]){re.escape(patient)}(?![^\W_])")
            strays = connection.scalars(select(slides.c.name).filter_by(case_id=None))
            found.update(filter(named_after.match, strays))
    return found or None


def _shaped_models(folder: SiteFolder, patient: str) -> tuple[ShapedModel, ...]:
    how = {Split.TRAIN: "trained", Split.TUNE: "tuned"}
    parts = {}
    for path in usage_files(folder):
        usage = read_usage(path)
        if patient in usage.index and usage["shaped"][patient]:
            adapted = "readapted" if usage["slides"][patient] else "adapted"
            parts[path.stem] = how.get(usage["split"][patient], adapted)
    manifests = (load_manifest(folder, name) for name in release_names(folder))
    return tuple(
        dict.fromkeys(
            ShapedModel(
                study=m.study.name,
                study_id=m.study_id,
                how=role,
                in_precision=role == "trained" and m.study.model.output == "sngp",
            )
            for m in manifests
            if (role := parts.get(m.pipeline_sha256))
        )
    )


def _erase_from_database(store: Store, patient: str, forgotten: Forgotten) -> None:
    with store.writing() as connection:
        connection.execute(delete(cases).filter_by(patient=patient))
        for row in connection.execute(select(slides).filter_by(case_id=None)).all():
            if forgotten.has_slide(row.name):
                connection.execute(delete(slides).filter_by(id=row.id))
        unsaid = {"problem": None, "last_update": None}  # either may name them
        connection.execute(update(progress).values(erasures=progress.c.erasures + 1, **unsaid))
    store.scrub()


def _operators_own(folder: SiteFolder) -> tuple[Path, ...]:
    settings = folder.settings()
    sources = [source for source in (settings, settings.watch) if source]
    named = (path for s in sources for path in (s.cases, s.slides, s.features) if path)
    answers = (model.probabilities for model in settings.external if model.probabilities)
    paths = dict.fromkeys((folder.root / path).resolve() for path in (*named, *answers))
    simulated = simulated_table(folder)
    return tuple(path for path in paths if not simulated or path != simulated.resolve())
