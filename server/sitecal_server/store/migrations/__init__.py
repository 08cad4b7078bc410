"""The Alembic migrations of studies.sqlite."""
