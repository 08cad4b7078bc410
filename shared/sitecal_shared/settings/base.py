"""What every section of a study file is made of."""

import re
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints

from sitecal_shared.record import Record


def _printable(name: str) -> str:
    """A name is shown in other people's terminals, where it must not move or hide other text."""
    if re.search(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", name):
        raise ValueError(f"{name!r} holds a line break or a control character; remove it")
    return name


Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
    AfterValidator(_printable),
]
Share = Annotated[float, Field(gt=0, lt=1)]
DropoutRate = Annotated[float, Field(ge=0, le=0.9)]


class Settings(Record):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
