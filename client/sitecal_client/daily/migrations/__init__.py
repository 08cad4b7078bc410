"""Alembic migrations of the daily database."""
