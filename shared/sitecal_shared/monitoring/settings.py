"""The [monitoring] table of site.toml and coordinator.toml."""

import os
import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from sitecal_shared.record import Record
from sitecal_shared.settings_file import validated

# A container image sets these, since it cannot know what its folder's settings will say.
VARIABLES = {"metrics": "SITECAL_METRICS", "health": "SITECAL_HEALTH"}


def host_and_port(address: str) -> tuple[str, int]:
    parts = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):([0-9]{1,5})", address)
    if parts is None or int(parts[2]) > 65_535:
        raise ValueError(f'{address[:60]!r} is not host:port; write it as in "127.0.0.1:9464"')
    return parts[1].strip("[]"), int(parts[2])


def _well_formed(address: str) -> str:
    host_and_port(address)
    return address


Address = Annotated[str, AfterValidator(_well_formed)]


class MonitoringSettings(Record):
    # Each is host:port. Nothing listens unless it is set.
    metrics: Address | None = None
    health: Address | None = None
    logs: Literal["auto", "json", "text"] = "auto"  # auto: text on a terminal

    def with_environment(self) -> "MonitoringSettings":
        given = {key: os.environ[name] for key, name in VARIABLES.items() if os.environ.get(name)}
        source = " and ".join(VARIABLES[key] for key in given)
        return validated(MonitoringSettings, self.model_dump() | given, source=source)
