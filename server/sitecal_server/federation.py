"""The coordinator's two verbs, sum and tell, over any link."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from sitecal_server.asking import Job, reading, reading_sum
from sitecal_server.link.link import Link
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.extraction import FeatureSpace
from sitecal_shared.protocol import fixed_point
from sitecal_shared.protocol.membership import Holding, Member, cohort
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.statuses import Joined
from sitecal_shared.protocol.step import Dimensions, SumStep, TellStep
from sitecal_shared.protocol.steps import Check, Introduce
from sitecal_shared.protocol.wire import MAX_STATUS_BYTES
from sitecal_shared.record import Record
from sitecal_shared.roles import FEWEST_TO_TRAIN

S = TypeVar("S", bound=Record)


class TooFewSites(SitecalError):
    pass


class Federation:
    """Making one opens the study at every site and exchanges their masking keys.

    `space` is the feature space that the study's model was, or is being, trained in.
    """

    def __init__(
        self,
        link: Link,
        proposal: Proposal,
        *,
        resuming: bool = False,
        space: FeatureSpace | None = None,
    ) -> None:
        self.study, self.seed = proposal.study, proposal.seed
        self._job, self._sites = Job(link), proposal.sites
        self.joined: Mapping[str, Joined] = self.tell(Check(proposal=proposal, resuming=resuming))
        for site, joined in self.joined.items():
            with reading(site):
                if joined.signed.member.site != site:
                    raise ValueError("another site's statement")
        self.space = _agreed_space(self.joined, space)
        sizes = {(joined.weights, joined.latent) for joined in self.joined.values()}
        if len(sizes) > 1:
            raise SitecalError("Sites built different models. Run one version of sitecal at all.")
        self.dimensions = Dimensions(self.study, self.space.width, *sizes.pop())
        self.members: Sequence[Member] = [site.signed.member for site in self.joined.values()]
        self.tell(Introduce(members=tuple(site.signed for site in self.joined.values())))

    def cohort(self, holding: Holding) -> tuple[str, ...]:
        return cohort(self.members, holding)

    def tell(self, step: TellStep[S]) -> dict[str, S]:
        return self._job.tell(step, self._sites)

    def sum(self, step: SumStep) -> fixed_point.Totals:
        """All zeros where no site holds such patients, or too few for their policies."""
        layout = step.layout(self.dimensions)
        total = np.zeros(fixed_point.word_count(layout), np.uint64)
        limit = MAX_STATUS_BYTES + total.nbytes
        for site, _, arrays in self._job.ask(step, self.cohort(step.needs), limit):
            with reading(site):
                words = arrays["words"]
                if (words.shape, words.dtype) != (total.shape, total.dtype):
                    raise ValueError("wrong layout")
                total += words
        with reading_sum(type(step)):
            return fixed_point.decode(layout, total)

    def require_training_sites(self) -> None:
        if self.cohort(Holding.TRAINING):
            return
        training = [member for member in self.members if Holding.TRAINING in member.holdings]
        if not training:
            raise SitecalError(
                f"No site has patients to train on: by default a site trains with "
                f"{FEWEST_TO_TRAIN} labelled patients or more. Add patients, or give a site the "
                'train role (in a simulation, --role "SITE=train").'
            )
        needed = max(member.smallest_cohort for member in training)
        raise TooFewSites(
            f"Only {listing(member.site for member in training)} can train, and their policies "
            f"need {needed} sites in a sum."
        )


def _agreed_space(joined: Mapping[str, Joined], trained_in: FeatureSpace | None) -> FeatureSpace:
    """Every part that anyone recorded. A site that recorded nothing agrees with any other."""
    spaces = {status.space: repr(site) for site, status in joined.items()}
    if trained_in is not None:
        spaces.setdefault(trained_in, "the sites that trained the model")
    for space, site in spaces.items():
        for other_space, other in spaces.items():
            if differences := space.differences(other_space):
                raise SitecalError(
                    f"{site} and {other} made their embeddings differently "
                    f"({'; '.join(differences)}). One model cannot read both: extract "
                    "features at every site with one encoder and one tile size."
                )
    parts = {name: part for space in spaces for name, part in space if part is not None}
    return FeatureSpace(**parts)
