"""What a site is asked to approve. Any change to it needs approval again."""

import hashlib
from enum import StrEnum
from typing import Annotated

from pydantic import Field, StringConstraints

from sitecal_shared.identity.roster import Roster
from sitecal_shared.record import Record
from sitecal_shared.study import Study

StudyId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{12}$")]


class Proposal(Record):
    id: StudyId  # one run of a study, from its submission to its last late joiner
    study: Study
    seed: int = Field(ge=0)
    roster: Roster
    joining: bool = False  # the study is finished, and the roster's one site takes its model

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def work(self) -> str:
        """What a checkpoint belongs to. The roster may change under it."""
        content = self.model_dump_json(include={"id", "study", "seed"})
        return hashlib.sha256(content.encode()).hexdigest()

    @property
    def sites(self) -> list[str]:
        return list(self.roster.identities)


class Approval(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    DECLINED = "declined"
