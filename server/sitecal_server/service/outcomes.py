"""What a finished study left."""

from pathlib import Path

from sqlalchemy.orm import Session

from sitecal_server.export import model_files, outcome_files, results_files, save_as_new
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
    with coordinator.store.reading() as session:
        row = _finished(session, study)
        checkpoint = load_checkpoint(session, row.study_id)
    assert checkpoint
    files = outcome_files(Outcome(row.results, checkpoint))
    save_as_new(out, files)
    with coordinator.store.writing() as session:
        record(session, actor, "export", row.study_id, str(out.resolve()))
    return [out / name for name in files]


def download(coordinator: Coordinator, study: str, file: str, *, actor: str) -> bytes:
    """One file of an export. Only the model's files need its weights read."""
    with coordinator.store.reading() as session:
        row = _finished(session, study)
        of_model = file in ("model.safetensors", "federation.json")
        checkpoint = load_checkpoint(session, row.study_id) if of_model else None
    content = (model_files(checkpoint) if checkpoint else results_files(row.results))[file]
    with coordinator.store.writing() as session:
        record(session, actor, "download", row.study_id, file)
    return content


def _finished(session: Session, study: str) -> StudyResults:
    entry = entries_of(session, study)[0]
    if row := session.get(StudyResults, entry.study_id):
        return row
    raise SitecalError(
        f"Study {entry.study_id} is {entry.state}, and has no results yet. "
        f"To see why, run: sitecal coordinator status {entry.study_id}"
    )
