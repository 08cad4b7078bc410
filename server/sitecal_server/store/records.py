"""The values that a queue entry holds."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.record import Record
from sitecal_shared.results import RoundLoss
from sitecal_shared.roles import Role


class State(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    STOPPED = "stopped"
    FINISHED = "finished"
    CANCELLED = "cancelled"


OPEN = (State.WAITING, State.RUNNING, State.STOPPED)


class Standing(Record):
    """How far a study has come. It is kept apart from the checkpoint, and so from the weights."""

    stage: str | None = None
    done: float = 0
    rounds_done: int = 0
    round_seconds: float | None = None
    curve: tuple[RoundLoss, ...] = ()
    roles: dict[str, Role] = Field(default_factory=dict)


class Response(Record):
    """What came of the latest offer to one site: an approval, or a problem."""

    approval: Approval | None = None
    problem: str | None = None


class Stop(Record):
    cause: str
    cure: str
    sites: tuple[str, ...] = ()
    retry_at: datetime | None = None  # None where only a person's decision can help
