"""The [monitoring] table of site.toml and coordinator.toml."""

import os
from typing import Annotated, Literal

from pydantic import AfterValidator

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import parse_address
from sitecal_shared.record import Record
from sitecal_shared.settings_file import validated

# A container image sets these, since it cannot know what its folder's settings will say.
VARIABLES = {"metrics": "SITECAL_METRICS", "health": "SITECAL_HEALTH"}


def host_and_port(address: str) -> tuple[str, int]:
    """Where to listen. Port 0 takes any free one."""
    try:
        return parse_address(address, lowest_port=0)
    except SitecalError:
        raise ValueError(
            f'{address[:60]!r} is not host:port; write it as in "127.0.0.1:9464"'
        ) from None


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
