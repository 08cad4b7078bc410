"""The [web] table of site.toml and coordinator.toml."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import StringConstraints, field_validator, model_validator

from sitecal_shared.monitoring.settings import host_and_port
from sitecal_shared.record import Record

LOOPBACK = "loopback"
OFF = "off"

HostName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,253}$", to_lower=True)]


class WebSettings(Record):
    listen: str = LOOPBACK  # or "off", or host:port
    # PEM files. A relative path starts at the folder.
    certificate: Path | None = None
    key: Path | None = None  # unless the certificate's file holds it
    hosts: tuple[HostName, ...] = ()  # names that people type, without scheme or port

    @property
    def enabled(self) -> bool:
        return self.listen != OFF

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        if listen not in (LOOPBACK, OFF):
            try:
                host_and_port(listen)
            except ValueError as error:
                raise ValueError(
                    f'write "{LOOPBACK}", "{OFF}", or host:port as in "127.0.0.1:8480"'
                ) from error
        return listen

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("a key needs its certificate; set both")
        return self
