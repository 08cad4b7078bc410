"""Cases, predictions, diagnoses and drift."""

from alembic import op

revision = "0001"
down_revision = None

_OF_CASE = "case_id INTEGER NOT NULL REFERENCES cases (id) ON DELETE CASCADE"
_TABLES = {
    "cases": """
        id INTEGER NOT NULL PRIMARY KEY, patient TEXT NOT NULL UNIQUE, search_key TEXT NOT NULL,
        changed DATETIME NOT NULL, arrival INTEGER UNIQUE, prediction_id INTEGER, inputs JSON,
        hold TEXT, audit TEXT, diagnosis TEXT, decision TEXT NOT NULL, reason TEXT NOT NULL,
        confidence FLOAT NOT NULL, ood_score FLOAT NOT NULL, consecutive BOOLEAN NOT NULL""",
    "slides": """
        id INTEGER NOT NULL PRIMARY KEY, case_id INTEGER REFERENCES cases (id) ON DELETE CASCADE,
        name TEXT NOT NULL, search_key TEXT NOT NULL, cause TEXT, detail TEXT NOT NULL""",
    "predictions": f"""
        id INTEGER NOT NULL PRIMARY KEY, {_OF_CASE}, time DATETIME NOT NULL,
        release TEXT NOT NULL, series TEXT NOT NULL, model TEXT NOT NULL,
        slides JSON NOT NULL, content TEXT NOT NULL,
        probabilities JSON NOT NULL, labels JSON NOT NULL, reason TEXT NOT NULL,
        ood_score FLOAT NOT NULL, epistemic FLOAT NOT NULL, aleatoric FLOAT NOT NULL,
        noise FLOAT NOT NULL, level INTEGER NOT NULL""",
    "diagnoses": f"""
        id INTEGER NOT NULL PRIMARY KEY, {_OF_CASE}, time DATETIME NOT NULL,
        actor TEXT NOT NULL, label TEXT NOT NULL""",
    "monitors": """
        release TEXT NOT NULL PRIMARY KEY, arrivals INTEGER NOT NULL, wealth JSON NOT NULL,
        statistic FLOAT NOT NULL""",
    "drift_points": f"""
        release TEXT NOT NULL REFERENCES monitors (release),
        step INTEGER NOT NULL, {_OF_CASE}, time DATETIME NOT NULL, ood_score FLOAT NOT NULL,
        statistic FLOAT NOT NULL, PRIMARY KEY (release, step)""",
    "alarms": """
        id INTEGER NOT NULL PRIMARY KEY, time DATETIME NOT NULL, release TEXT NOT NULL,
        arrival INTEGER NOT NULL""",
    "tallies": """
        decision TEXT NOT NULL, reason TEXT NOT NULL, patients INTEGER NOT NULL,
        PRIMARY KEY (decision, reason)""",
    "progress": """
        arrivals INTEGER NOT NULL, tiles INTEGER NOT NULL, erasures INTEGER NOT NULL,
        last_success DATETIME, problem TEXT, updated_at INTEGER NOT NULL DEFAULT 0,
        last_update TEXT""",
}
_INDEXES = [
    # Every filter of the worklist with every order, so that no page needs a sort.
    *(
        ("cases", *narrowed, order)
        for narrowed in ((), ("decision",), ("reason",))
        for order in ("changed", "search_key", "confidence", "ood_score")
    ),
    ("cases", "audit", "arrival", "prediction_id", "diagnosis"),
    ("slides", "case_id"),
    ("slides", "search_key"),
    ("slides", "cause"),
    ("predictions", "case_id"),
    ("diagnoses", "case_id"),
    ("drift_points", "case_id"),
]
_COUNT = """
    INSERT INTO tallies VALUES (new.decision, new.reason, 1)
    ON CONFLICT (decision, reason) DO UPDATE SET patients = patients + 1;"""
_UNCOUNT = """
    UPDATE tallies SET patients = patients - 1
    WHERE decision = old.decision AND reason = old.reason;"""
_TRIGGERS = {
    "case_added AFTER INSERT": _COUNT,
    "case_changed AFTER UPDATE OF decision, reason": _UNCOUNT + _COUNT,
    "case_removed AFTER DELETE": _UNCOUNT,
}


def upgrade() -> None:
    for table, definition in _TABLES.items():
        op.execute(f"CREATE TABLE {table} ({definition})")
    for table, *columns in _INDEXES:
        op.create_index("_".join([table, "by", *columns]), table, columns)
    for event, action in _TRIGGERS.items():
        op.execute(f"CREATE TRIGGER {event} ON cases BEGIN {action} END")
    op.execute("INSERT INTO progress (arrivals, tiles, erasures) VALUES (0, 0, 0)")
