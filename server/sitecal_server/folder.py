"""A coordinator's folder: its settings, and where everything else lies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.tls import TlsFiles
from sitecal_shared.monitoring.settings import MonitoringSettings
from sitecal_shared.record import Record
from sitecal_shared.settings_file import read_toml, validated
from sitecal_shared.web.settings import WebSettings


class CoordinatorSettings(Record):
    """coordinator.toml."""

    version: Literal[1] = 1
    address: str  # host:port, as sites dial it
    listen: str  # host:port
    monitoring: MonitoringSettings = MonitoringSettings()
    web: WebSettings = WebSettings()
    synthetic: bool = False  # a demonstration: every page and report says so


@dataclass(frozen=True)
class CoordinatorFolder:
    root: Path

    def settings(self) -> CoordinatorSettings:
        if not self.settings_file.exists():
            raise SitecalError(
                f"{self.root} is not a coordinator's folder: it has no coordinator.toml. "
                "Check --dir, or make one with: sitecal coordinator init"
            )
        source = self.settings_file
        return validated(CoordinatorSettings, read_toml(source), source=source)

    @property
    def settings_file(self) -> Path:
        return self.root / "coordinator.toml"

    @property
    def tls(self) -> Path:
        return self.root / "tls"

    @property
    def tls_files(self) -> TlsFiles:
        return TlsFiles(self.tls)

    @property
    def enrolment_database(self) -> Path:
        return self.root / "enrolment.sqlite"

    @property
    def studies_database(self) -> Path:
        return self.root / "studies.sqlite"
