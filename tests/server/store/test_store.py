from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import delete, update
from sqlalchemy.exc import IntegrityError

from sitecal_server.checkpoint import Checkpoint, Training
from sitecal_server.rounds.schedule import Schedule
from sitecal_server.store.audit import events, record
from sitecal_server.store.checkpoints import changed_fields, load_checkpoint, save_checkpoint
from sitecal_server.store.database import Store
from sitecal_server.store.sightings import sighting_of, sightings
from sitecal_server.store.tables import AuditRow, Table

SCHEDULE = Schedule(rounds=9, steps=1, patients_per_step=1, peak_learning_rate=0.1)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store(tmp_path_factory.mktemp("store") / "studies.sqlite")) as opened:
        yield opened


def test_the_migration_makes_the_tables_that_the_code_expects(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_the_audit_log_is_append_only(store):
    with store.writing() as session:
        record(session, "ann", "submit")
    for change in (update(AuditRow).values(actor="bob"), delete(AuditRow)):
        with pytest.raises(IntegrityError, match="append-only"), store.writing() as session:
            session.execute(change)
    with store.reading() as session:
        assert [event.actor for event in events(session)] == ["ann"]


def test_a_time_keeps_its_instant(store):
    noon_in_delhi = datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(hours=5.5)))
    with store.writing() as session:
        sighting_of(session, "Delhi").last_seen = noon_in_delhi
    with store.reading() as session:
        assert sightings(session)["Delhi"].last_seen == datetime(2026, 1, 1, 6, 30, tzinfo=UTC)


arrays = st.lists(st.floats(width=32), max_size=3).map(np.float32)
trainings = st.builds(Training, schedule=st.just(SCHEDULE), weights=arrays)
changes = st.fixed_dictionaries(
    {}, optional={"training": st.none() | trainings, "temperature_losses": st.none() | arrays}
)


@given(st.lists(changes, min_size=1, max_size=4))
def test_saving_only_what_changed_gives_back_the_latest_checkpoint(store, series):
    saved, checkpoint = None, Checkpoint(work="w")
    for change in series:
        checkpoint = checkpoint.model_copy(update=change)
        assert saved is None or set(changed_fields(checkpoint, saved)) <= set(change)
        with store.writing() as session:
            save_checkpoint(session, "study", checkpoint, replacing=saved)
        saved = checkpoint
    with store.reading() as session:
        assert load_checkpoint(session, "study").model_dump_json() == checkpoint.model_dump_json()
