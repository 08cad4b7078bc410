"""Addresses, written host:port."""

import ipaddress
import re
from contextlib import suppress
from typing import NamedTuple

from sitecal_shared.errors import SitecalError

_HOST_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-f.]*:[0-9a-f:.]*)\]|(?P<host>[^:]+)):(?P<port>[0-9]{1,5})"
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        ip = ip_of(self.host)
        return ip.is_loopback if ip else self.host == "localhost"


def parse_address(text: str, *, lowest_port: int = 1) -> Address:
    if found := _ADDRESS.fullmatch(text.strip().lower()):
        host, port = found["ipv6"] or found["host"], int(found["port"])
        if is_host(host) and lowest_port <= port < 2**16:
            return Address(host, port)
    raise SitecalError(
        f"{text[:300]!r} is not an address. Write it as host:port, in ASCII and with no https://, "
        "as in coordinator.example.org:8443."
    )


def is_host(host: str) -> bool:
    return bool(ip_of(host) or _HOST_NAME.fullmatch(host.lower()))


def ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
