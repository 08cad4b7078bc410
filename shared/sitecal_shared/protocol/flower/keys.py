"""Which key is which site's."""

from collections.abc import Mapping
from typing import Protocol


class NodeKeys(Protocol):
    """Asked again at every call, so a change takes effect at once."""

    def site_of(self, node_key: str) -> str | None:
        """The site that may call with this OpenSSH public key now."""

    def standing(self) -> Mapping[str, bool]:
        """Every site that was ever enrolled, and whether it may still call."""


class FixedKeys:
    """For a simulation, which has no enrolment. Each key is as `create_node_key` returned it."""

    def __init__(self, node_keys: Mapping[str, str]) -> None:
        self._sites = {key: site for site, key in node_keys.items()}

    def site_of(self, node_key: str) -> str | None:
        return self._sites.get(node_key)

    def standing(self) -> Mapping[str, bool]:
        return dict.fromkeys(self._sites.values(), True)
