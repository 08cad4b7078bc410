"""The queue, checkpoints, results, sightings of sites, their drift and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "queue",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("study_id", sa.String, nullable=False, index=True),
        sa.Column("proposal", sa.Text, nullable=False),
        sa.Column("submitted", sa.DateTime, nullable=False),
        sa.Column("submitted_by", sa.String, nullable=False),
        sa.Column("state", sa.String(9), nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("responses", sa.Text, nullable=False),
        sa.Column("standing", sa.Text, nullable=False),
        sa.Column("awaited", sa.Text, nullable=False),
        sa.Column("awaited_since", sa.DateTime),
        sa.Column("stop", sa.Text),
        sa.Column("failures", sa.Integer, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "checkpoints",
        sa.Column("study_id", sa.String, primary_key=True),
        sa.Column("field", sa.String, primary_key=True),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_table(
        "results",
        sa.Column("study_id", sa.String, primary_key=True),
        sa.Column("results", sa.Text, nullable=False),
    )
    op.create_table(
        "sightings",
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("online", sa.Boolean, nullable=False),
        sa.Column("last_seen", sa.DateTime),
        sa.Column("version", sa.String),
    )
    op.create_table(
        "drift",
        sa.Column("study_id", sa.String, primary_key=True),
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("status", sa.String(13), nullable=False),
        sa.Column("answered", sa.DateTime, nullable=False),
    )
    op.create_table(
        "audit",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("time", sa.DateTime, nullable=False),
        sa.Column("actor", sa.String, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("study_id", sa.String),
        sa.Column("detail", sa.String, nullable=False),
    )
    for change in ("update", "delete"):
        op.execute(
            f"CREATE TRIGGER audit_no_{change} BEFORE {change} ON audit "
            "BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END"
        )
