"""Which sites join which sums.

Each site signs what kinds of patient it holds together with its masking key. Every cohort follows
from those statements, so a coordinator cannot choose one, or leave a site out to isolate it.
"""

import json
from collections.abc import Sequence
from enum import StrEnum

from pydantic import Field

from sitecal_shared.identity.roster import PublicKey, Signature
from sitecal_shared.limits import MAX_SITES, MAX_TABLE_ROWS
from sitecal_shared.metrics.rates import MIN_PATIENTS
from sitecal_shared.record import Record
from sitecal_shared.settings.base import Name

# A mean over fewer patients says too much about each.
FEWEST_IN_A_MEAN = MIN_PATIENTS
# In a sum over two sites, each can work out the other's part.
DEFAULT_COHORT = 3


class Holding(StrEnum):
    TRAINING = "training"
    TUNING = "tuning"  # at a site that trains
    STYLE = "style"  # enough training patients for an offset
    GUARD = "guard"  # patients to adapt on, and tuning patients to judge the result
    CALIBRATION = "calibration"
    HELD_OUT = "held-out"
    TEST = "test"


class Member(Record):
    site: Name
    masking_key: PublicKey
    holdings: tuple[Holding, ...] = Field(max_length=len(Holding))
    smallest_cohort: int = Field(ge=1, le=MAX_SITES)
    smallest_cell: int = Field(ge=MIN_PATIENTS, le=MAX_TABLE_ROWS)

    def statement(self, *, job: str, proposal: str) -> bytes:
        """What the site signs. It is worthless for any other job, roster or study."""
        return json.dumps(["sitecal member", job, proposal, self.model_dump()]).encode()


class SignedMember(Record):
    member: Member
    signature: Signature


def cohort(members: Sequence[Member], holding: Holding) -> tuple[str, ...]:
    """The sites that hold such patients, or none if any of them needs more company."""
    holders = [member for member in members if holding in member.holdings]
    if any(member.smallest_cohort > len(holders) for member in holders):
        return ()
    return tuple(sorted(member.site for member in holders))
