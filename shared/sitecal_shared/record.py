"""The base of every setting, message and stored document."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable, and refuses unknown keys. Infinity, a legal threshold, survives JSON."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, ser_json_inf_nan="strings", defer_build=True
    )
