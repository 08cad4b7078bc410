"""Asking sites whether they will take part."""

from collections.abc import Sequence

from sitecal_server.asking import Job
from sitecal_server.link.link import Link
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.statuses import Answer
from sitecal_shared.protocol.steps import Offer


def offer(link: Link, proposal: Proposal, sites: Sequence[str]) -> dict[str, Answer]:
    """Only between studies: a site takes an offer as the end of the job that it has open."""
    return Job(link).tell(Offer(proposal=proposal), sites)
