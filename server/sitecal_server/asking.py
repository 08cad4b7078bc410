"""Sending one step to sites, and reading what they answer."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar, cast

from sitecal_server.link.link import Link
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.protocol.faults import EXPLANATIONS, Fault
from sitecal_shared.protocol.publication import MAX_TABLE_BYTES, PublishTable
from sitecal_shared.protocol.step import Step, TellStep
from sitecal_shared.protocol.wire import MAX_STATUS_BYTES, Arrays, Reply, pack_request, unpack
from sitecal_shared.record import Record

S = TypeVar("S", bound=Record)


class SitesFailed(SitecalError):
    def __init__(self, step: str, faults: Mapping[str, Fault]) -> None:
        causes = []
        for fault in dict.fromkeys(faults.values()):
            sites = [site for site in faults if faults[site] is fault]
            each = "Each of " if len(sites) > 1 else ""
            causes.append(f"  {each}{listing(sites)} {EXPLANATIONS[fault]}.")
        super().__init__("\n".join([f"The study stopped at step '{step}':", *causes]))
        self.faults = dict(faults)


class Job:
    """A run of steps under one id, each with a higher counter than the last."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._id = secrets.token_hex(16)
        self._counter = count()

    def tell(self, step: TellStep[S], sites: Sequence[str]) -> dict[str, S]:
        statuses = {}
        limit = MAX_TABLE_BYTES if isinstance(step, PublishTable) else MAX_STATUS_BYTES
        for site, status, _ in self.ask(step, sites, limit):
            with reading(site):
                statuses[site] = cast(S, step.status.model_validate(status))
        return statuses

    def ask(
        self, step: Step, sites: Sequence[str], reply_limit: int
    ) -> Iterator[tuple[str, dict[str, Any] | None, Arrays]]:
        """Raises SitesFailed after the last good answer, if any site gave a fault."""
        if not sites:
            return
        request = pack_request(step, job=self._id, counter=next(self._counter))
        digest = hashlib.sha256(request).hexdigest()
        messages = self._link.exchange(dict.fromkeys(sites, request), reply_limit=reply_limit)
        faults = {}
        for site in sites:
            with reading(site):
                reply, arrays = unpack(messages[site], Reply)
                if reply.request != digest:
                    raise ValueError("an answer to another request")
            if reply.fault:
                faults[site] = reply.fault
            else:
                yield site, reply.status, arrays
        if faults:
            raise SitesFailed(step.name, faults)


@contextmanager
def reading(site: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        raise SitecalError(
            f"The answer from {site!r} is malformed. Run one version of sitecal everywhere."
        ) from error


@contextmanager
def reading_sum(step: type[Step]) -> Iterator[None]:
    """Around work that fails only on totals that no sites' patients could give."""
    try:
        yield
    except ValueError as error:
        raise SitecalError(
            f"The sum of step '{step.name}' is impossible, and masks hide which site is at fault. "
            "Run one version of sitecal everywhere."
        ) from error
