"""The [monitoring] table of site.toml and coordinator.toml."""

from typing import Literal

from sitecal_shared.record import Record


class MonitoringSettings(Record):
    # Each is host:port. Nothing listens unless it is set.
    metrics: str | None = None
    health: str | None = None
    logs: Literal["auto", "json", "text"] = "auto"  # auto: text on a terminal
