"""Which key is which site's."""

from collections.abc import Mapping
from typing import Protocol

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.node_key import parse_public_key, public_text


class NodeKeys(Protocol):
    """Asked again at every call, so a change takes effect at once."""

    def site_of(self, node_key: str) -> str | None:
        """The site that may call with this OpenSSH public key now."""

    def standing(self) -> Mapping[str, bool]:
        """Every site that was ever enrolled, and whether it may still call."""


class FixedKeys:
    def __init__(self, node_keys: Mapping[str, str]) -> None:
        self._sites: dict[str, str] = {}
        for site, key in node_keys.items():
            if self._sites.setdefault(public_text(parse_public_key(site, key)), site) != site:
                raise SitecalError(f"Site {site!r} has another site's key. Each needs its own.")

    def site_of(self, node_key: str) -> str | None:
        return self._sites.get(node_key)

    def standing(self) -> Mapping[str, bool]:
        return dict.fromkeys(self._sites.values(), True)
