"""What a finished study left."""

from pathlib import Path

from sqlalchemy.orm import Session

from sitecal_server.export import (
    MODEL_FILES,
    THRESHOLDS,
    checkpoint_files,
    outcome_files,
    results_file,
    save_as_new,
)
from sitecal_server.rounds.study import Outcome
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.store.audit import record
from sitecal_server.store.checkpoints import load_checkpoint
from sitecal_server.store.queue import entries_of
from sitecal_server.store.tables import StudyResults
from sitecal_shared.errors import SitecalError
from sitecal_shared.results import Results


def results_of(coordinator: Coordinator, study: str) -> Results:
    """Reads no weights."""
    with coordinator.store.reading() as session:
        return _finished(session, study).results


def export(coordinator: Coordinator, study: str, out: Path, *, actor: str) -> list[Path]:
    outcome = _outcome(coordinator, study)
    files = outcome_files(outcome)
    save_as_new(out, files)
    with coordinator.store.writing() as session:
        record(session, actor, "export", outcome.proposal.id, str(out.resolve()))
    return [out / name for name in files]


def download(coordinator: Coordinator, study: str, file: str, *, actor: str) -> bytes:
    """One of `file_names`. Only the model's files need its weights read."""
    with coordinator.store.reading() as session:
        row = _finished(session, study)
    if file in (*MODEL_FILES, THRESHOLDS):
        content = checkpoint_files(_outcome(coordinator, study))[file]
    else:
        content = results_file(_with_id(row), file)
    with coordinator.store.writing() as session:
        record(session, actor, "download", row.study_id, file)
    return content


def _outcome(coordinator: Coordinator, study: str) -> Outcome:
    with coordinator.store.reading() as session:
        row = _finished(session, study)
        checkpoint = load_checkpoint(session, row.study_id)
        assert checkpoint
        return Outcome(_with_id(row), checkpoint, entries_of(session, row.study_id)[0].proposal)


def _with_id(row: StudyResults) -> Results:
    return row.results.model_copy(update={"study_id": row.study_id})


def _finished(session: Session, study: str) -> StudyResults:
    entry = entries_of(session, study)[0]
    if row := session.get(StudyResults, entry.study_id):
        return row
    raise SitecalError(
        f"Study {entry.study_id} is {entry.state}, and has no results yet. "
        f"To see why, run: sitecal coordinator status {entry.study_id}"
    )
