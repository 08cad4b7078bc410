"""How a proposal names a finished study's model."""

from typing import Annotated

from pydantic import Field, StringConstraints

from sitecal_shared.limits import MAX_SITES
from sitecal_shared.record import Record
from sitecal_shared.settings.base import Name

StudyId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{12}$")]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class PinnedModel(Record):
    sha256: Sha256
    study_id: StudyId  # of the study that trained it
    study_name: Name
    trained_by: tuple[Name, ...] = Field(max_length=MAX_SITES)
