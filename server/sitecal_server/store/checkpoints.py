"""Each study's latest checkpoint."""

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from sitecal_server.checkpoint import Checkpoint
from sitecal_server.store.tables import CheckpointPart as Part


def load_checkpoint(session: Session, study_id: str) -> Checkpoint | None:
    parts = session.scalars(select(Part.content).where(Part.study_id == study_id))
    members = ",".join(part[1:-1] for part in parts)  # each is an object with one member
    return Checkpoint.model_validate_json(f"{{{members}}}") if members else None


def changed_fields(checkpoint: Checkpoint, earlier: Checkpoint | None) -> list[str]:
    """Records are immutable, so a field that is the same object has the same content."""
    return [
        name for name, value in checkpoint if not earlier or value is not getattr(earlier, name)
    ]


def save_checkpoint(
    session: Session, study_id: str, checkpoint: Checkpoint, *, replacing: Checkpoint | None
) -> None:
    """`replacing` is what the database holds now."""
    for field in changed_fields(checkpoint, replacing):
        content = checkpoint.model_dump_json(include={field})
        row = {"study_id": study_id, "field": field, "content": content}
        session.execute(insert(Part).prefix_with("OR REPLACE"), row)


def delete_checkpoint(session: Session, study_id: str) -> None:
    session.execute(delete(Part).where(Part.study_id == study_id))
