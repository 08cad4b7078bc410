"""Sites in this process, called one after another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class DirectLink:
    handlers: Mapping[str, Callable[[bytes], bytes]]

    def exchange(self, requests: Mapping[str, bytes], *, reply_limit: int) -> Mapping[str, bytes]:
        return {site: self.handlers[site](request) for site, request in requests.items()}
