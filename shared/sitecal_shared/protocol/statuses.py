"""All that a site ever says under its own name."""

from pydantic import Field

from sitecal_shared.extraction import FeatureSpace
from sitecal_shared.limits import MAX_GROUPS
from sitecal_shared.metrics.rates import SizeBand
from sitecal_shared.metrics.verdicts import GroupVerdict
from sitecal_shared.protocol.membership import SignedMember
from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.record import Record
from sitecal_shared.results import Figure, PublicFigures
from sitecal_shared.roles import AdaptationVerdict, DriftStatus, Role

MAX_WEIGHTS = 100_000_000


class Done(Record):
    pass


class Answer(Record):
    approval: Approval
    version: str = Field(pattern=r"^[0-9][0-9a-z.+]{0,31}$")


class Joined(Record):
    role: Role
    size: SizeBand
    space: FeatureSpace
    weights: int = Field(ge=0, le=MAX_WEIGHTS)
    latent: int | None = Field(default=None, ge=1, le=2**16)
    signed: SignedMember


class Calibrated(Record):
    adaptation: AdaptationVerdict
    guaranteed: bool
    figures: PublicFigures
    fairness: tuple[GroupVerdict, ...] = Field(max_length=MAX_GROUPS)
    withheld_by_policy: tuple[Figure, ...]


class Drift(Record):
    status: DriftStatus
