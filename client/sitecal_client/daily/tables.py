"""The daily database's tables. Its keys, indexes and triggers are in the migrations."""

from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Float,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)


class Decision(StrEnum):
    REPORT = "report"
    REFER = "refer"
    AUDIT = "audit"  # hidden until a pathologist gives their diagnosis
    UNPROCESSED = "unprocessed"


class Cause(StrEnum):
    """Why a slide is unprocessed, most serious first."""

    BAD_ROW = "bad-row"
    FAILED = "failed"
    AWAITED = "awaited"
    INCOMPLETE = "incomplete"
    UNLISTED = "unlisted"


class Audit(StrEnum):
    PENDING = "pending"
    ANSWERED = "answered"


# Two diagnoses that any study takes.
OTHER, UNOBTAINABLE = "other", "unobtainable"


class Moment(TypeDecorator[datetime]):
    """SQLite keeps no time zone. Every time here is UTC."""

    impl, cache_ok = DateTime, True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData()

cases = Table(
    "cases",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("patient", Text),
    Column("search_key", Text),
    Column("changed", Moment),
    Column("arrival", Integer),  # null for one who counts for neither drift nor audit
    Column("prediction_id", Integer),  # the latest
    Column("inputs", JSON),  # the rows and files that it was made from
    Column("hold", Text),  # a `Cause`, while no prediction stands
    Column("audit", Text),
    Column("diagnosis", Text),  # the latest
    Column("consecutive", Boolean),  # diagnosed with every other patient of a run
    # What a list shows, and so may filter and sort by without giving an audit away.
    Column("decision", Text),
    Column("reason", Text),
    Column("confidence", Float),
    Column("ood_score", Float),
)
slides = Table(
    "slides",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("case_id", Integer),  # null where nothing says whose slide it is
    Column("name", Text),
    Column("search_key", Text),
    Column("cause", Text),
    Column("detail", Text),
)
predictions = Table(
    "predictions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("case_id", Integer),
    Column("time", Moment),
    Column("release", Text),
    Column("series", Text),  # of that release
    Column("model", Text),
    Column("slides", JSON),
    Column("content", Text),  # a digest of the rows and of the features' values
    Column("probabilities", JSON),  # by class
    Column("labels", JSON),  # the set
    Column("reason", Text),
    Column("ood_score", Float),
    Column("epistemic", Float),
    Column("aleatoric", Float),
    Column("noise", Float),
    Column("level", Integer),
)
diagnoses = Table(
    "diagnoses",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("case_id", Integer),
    Column("time", Moment),
    Column("actor", Text),
    Column("label", Text),
)
monitors = Table(
    "monitors",
    metadata,
    Column("release", Text, primary_key=True),  # the first of a series
    Column("arrivals", Integer),
    Column("wealth", JSON),
    Column("statistic", Float),
)
drift_points = Table(
    "drift_points",
    metadata,
    Column("release", Text, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("case_id", Integer),
    Column("time", Moment),
    Column("ood_score", Float),
    Column("statistic", Float),
)
alarms = Table(
    "alarms",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Moment),
    Column("release", Text),
    Column("arrival", Integer),  # of the patient who set it off
)
tallies = Table(
    "tallies",
    metadata,
    Column("decision", Text, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("patients", Integer),
)
progress = Table(  # one row
    "progress",
    metadata,
    Column("arrivals", Integer),
    Column("tiles", Integer),
    Column("erasures", Integer),
    Column("last_success", Moment),
    Column("problem", Text),
    # The arrivals when an online update was last tried, and what came of the last try to adapt.
    Column("updated_at", Integer),
    Column("last_update", Text),
)

predicted_cases = cases.join(predictions, predictions.c.id == cases.c.prediction_id)
