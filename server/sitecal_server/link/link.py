"""The seam between a study and its transport."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from sitecal_shared.errors import SitecalError, listing


class Link(Protocol):
    def exchange(self, requests: Mapping[str, bytes], *, reply_limit: int) -> Mapping[str, bytes]:
        """Send each named site its request, and return when all have answered.

        `reply_limit` is the most bytes that an answer to this request can need.
        """
        ...


class SitesAbsent(SitecalError):
    def __init__(self, sites: Sequence[str]) -> None:
        super().__init__(
            f"No answer from {listing(sites, most=20)}. A study never goes on without a site: "
            "check that it is running and can reach the coordinator."
        )
        self.sites = tuple(sites)
