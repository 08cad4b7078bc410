"""The coordinator's two verbs, sum and tell, over any link."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar, cast

import numpy as np

from sitecal_server.link.link import Link
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.protocol import fixed_point
from sitecal_shared.protocol.faults import EXPLANATIONS, Fault
from sitecal_shared.protocol.membership import Holding, Member, cohort
from sitecal_shared.protocol.statuses import Joined
from sitecal_shared.protocol.step import Dimensions, Step, SumStep, TellStep
from sitecal_shared.protocol.steps import Check, Introduce
from sitecal_shared.protocol.wire import MAX_STATUS_BYTES, Arrays, Reply, pack_request, unpack
from sitecal_shared.record import Record
from sitecal_shared.study import Study

S = TypeVar("S", bound=Record)


class SitesFailed(SitecalError):
    def __init__(self, step: str, faults: Mapping[str, Fault]) -> None:
        causes = [
            f"  {listing(site for site in faults if faults[site] is fault)} {EXPLANATIONS[fault]}."
            for fault in dict.fromkeys(faults.values())
        ]
        super().__init__("\n".join([f"The study stopped at step '{step}':", *causes]))
        self.faults = dict(faults)


class Federation:
    """One job. Making it opens the study at every site and exchanges their masking keys."""

    def __init__(self, link: Link, sites: Sequence[str], study: Study, *, seed: int) -> None:
        self.study = study
        self.seed = seed
        self._link = link
        self._sites = sorted(sites)
        self._job = secrets.token_hex(16)
        self._counter = count()
        self.joined: Mapping[str, Joined] = self.tell(Check(study=study, seed=seed))
        self.dimensions = self._agreed_dimensions()
        self.members: Sequence[Member] = [site.signed.member for site in self.joined.values()]
        self.tell(Introduce(members=tuple(site.signed for site in self.joined.values())))

    def cohort(self, holding: Holding) -> tuple[str, ...]:
        return cohort(self.members, holding)

    def tell(self, step: TellStep[S]) -> dict[str, S]:
        statuses = {}
        for site, (status, _) in self._ask(step, self._sites, MAX_STATUS_BYTES):
            with _reading(site):
                statuses[site] = cast(S, step.status.model_validate(status))
        return statuses

    def sum(self, step: SumStep) -> fixed_point.Totals:
        """All zeros where no site holds such patients, or too few for their policies."""
        layout = step.layout(self.dimensions)
        total = np.zeros(fixed_point.word_count(layout), np.uint64)
        limit = MAX_STATUS_BYTES + total.nbytes
        for site, (_, arrays) in self._ask(step, self.cohort(step.needs), limit):
            with _reading(site):
                words = arrays["words"]
                if (words.shape, words.dtype) != (total.shape, total.dtype):
                    raise ValueError("wrong layout")
                total += words
        return fixed_point.decode(layout, total)

    def _ask(
        self, step: Step, sites: Sequence[str], reply_limit: int
    ) -> Iterator[tuple[str, tuple[dict[str, Any] | None, Arrays]]]:
        if not sites:
            return
        request = pack_request(step, job=self._job, counter=next(self._counter))
        digest = hashlib.sha256(request).hexdigest()
        messages = self._link.exchange(dict.fromkeys(sites, request), reply_limit=reply_limit)
        faults = {}
        for site in sites:
            with _reading(site):
                reply, arrays = unpack(messages[site], Reply)
                if reply.request != digest:
                    raise ValueError("an answer to another request")
            if reply.fault:
                faults[site] = reply.fault
            else:
                yield site, (reply.status, arrays)
        if faults:
            raise SitesFailed(step.name, faults)

    def _agreed_dimensions(self) -> Dimensions:
        # One site for each distinct space: a site that recorded nothing agrees with any other.
        spaces = {joined.space: site for site, joined in self.joined.items()}
        for space, site in spaces.items():
            for other_space, other in spaces.items():
                if differences := space.differences(other_space):
                    raise SitecalError(
                        f"{site!r} and {other!r} made their embeddings differently "
                        f"({'; '.join(differences)}). One model cannot read both: extract "
                        "features at every site with one encoder and one tile size."
                    )
        first = self.joined[self._sites[0]]
        if any(joined.weights != first.weights for joined in self.joined.values()):
            raise SitecalError("Sites built different models. Run one version of sitecal at all.")
        return Dimensions(self.study, first.space.width, first.weights)


@contextmanager
def _reading(site: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        raise SitecalError(
            f"The answer from {site!r} is malformed. Run one version of sitecal everywhere."
        ) from error
