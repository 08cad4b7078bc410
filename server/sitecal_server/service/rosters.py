"""A study's roster against who is enrolled now."""

from collections.abc import Mapping

from sitecal_server.enrolment.registry import EnrolledSite, Registry
from sitecal_shared.identity.roster import Roster

Enrolled = Mapping[str, EnrolledSite]


def enrolled(registry: Registry) -> Enrolled:
    return {site.name: site for site in registry.sites()}


def gone(roster: Roster, sites: Enrolled) -> dict[str, str]:
    """Each site that can no longer take part, and what became of it."""
    words = {"revoked": "was revoked", "left": "has left the federation"}
    return {
        name: words[sites[name].state] if name in sites else "is not enrolled"
        for name in roster.identities
        if name not in sites or sites[name].state != "active"
    }


def renewed(roster: Roster, sites: Enrolled) -> dict[str, str]:
    """The new identity of each site that has one."""
    return {
        name: sites[name].identity
        for name, identity in roster.identities.items()
        if name in sites and sites[name].identity != identity
    }
