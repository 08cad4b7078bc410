"""All that a coordinator has learnt of a study so far. It holds no histogram and no table."""

from typing import Protocol

from sitecal_server.rounds.elimination import Elimination
from sitecal_server.rounds.schedule import Schedule
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.extraction import FeatureSpace
from sitecal_shared.guard import Evidence
from sitecal_shared.record import Record
from sitecal_shared.results import RoundLoss
from sitecal_shared.storage.arrays import StoredArray
from sitecal_shared.storage.documents import Document


class Style(Record):
    """The fields of a `StyleSpace`."""

    classes: StoredArray
    class_means: StoredArray
    axes: StoredArray
    spread: StoredArray
    directions: StoredArray
    variances: StoredArray


class Statistics(Record):
    sites: tuple[str, ...]  # those that train
    mean: StoredArray
    scale: StoredArray
    counts: StoredArray
    whitener: StoredArray
    style: Style | None

    @property
    def patients(self) -> int:
        return int(self.counts.sum())


class Training(Record):
    """After `rounds_done` rounds. A round's tuning loss arrives with the next round's sum."""

    schedule: Schedule
    rounds_done: int = 0
    weights: StoredArray | None = None
    gradient: StoredArray | None = None
    training_loss: float = 0
    losses: tuple[RoundLoss, ...] = ()
    kept_round: int = 0
    kept_weights: StoredArray | None = None
    last_rounds: StoredArray | None = None  # their weights, for SWAG

    @property
    def finished(self) -> bool:
        return len(self.losses) == self.schedule.rounds


class Checkpoint(Document):
    work: str  # `Proposal.work`
    space: FeatureSpace | None = None
    statistics: Statistics | None = None
    training: Training | None = None  # the second one, where elimination trains again
    elimination: Elimination | None = None
    temperature_losses: StoredArray | None = None
    evidence: Evidence | None = None
    floors: dict[float, Floors] | None = None  # by α


class Checkpoints(Protocol):
    def load(self) -> Checkpoint | None: ...

    def save(self, checkpoint: Checkpoint) -> None:
        """Returns once it would survive a power cut."""


class InMemory:
    """For a simulation, which is run again and never resumed."""

    def __init__(self, checkpoint: Checkpoint | None = None) -> None:
        self._checkpoint = checkpoint

    def load(self) -> Checkpoint | None:
        return self._checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
