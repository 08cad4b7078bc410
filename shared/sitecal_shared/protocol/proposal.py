"""What a site is asked to approve. Any change to it needs approval again."""

import hashlib
from enum import StrEnum

from pydantic import Field

from sitecal_shared.identity.roster import Roster
from sitecal_shared.protocol.pinned import PinnedModel, StudyId
from sitecal_shared.record import Record
from sitecal_shared.study import Study


class _Work(Record):
    id: StudyId  # one run of a study, from its submission to its last late joiner
    study: Study
    seed: int = Field(ge=0)
    model: PinnedModel | None = None  # an earlier study's, which this one only evaluates


class Proposal(_Work):
    roster: Roster
    joining: bool = False  # the study is finished, and the roster's one site takes its model

    @property
    def trains(self) -> bool:
        """Whether the model is this study's own."""
        return self.model is None and self.study.model.locked is None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def work(self) -> str:
        """What a checkpoint belongs to. The roster may change under it."""
        return self.model_dump_json(include=set(_Work.model_fields))

    def continues(self, work: str) -> bool:
        """It is read again, since an earlier version may have spelt it otherwise."""
        return _Work.model_validate_json(work).model_dump_json() == self.work

    @property
    def sites(self) -> list[str]:
        return list(self.roster.identities)


class Approval(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    DECLINED = "declined"
