"""Joining a job: each site signs a fresh masking key, and verifies everyone else's."""

from sitecal_client.holdings import declared
from sitecal_client.stages.publish import patients_to_band
from sitecal_client.stages.session import Session
from sitecal_shared.errors import listing
from sitecal_shared.identity.roster import load_identity
from sitecal_shared.metrics.rates import size_band
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.membership import Member, SignedMember
from sitecal_shared.protocol.statuses import Done, Joined
from sitecal_shared.protocol.steps import Introduce


def joined(session: Session) -> Joined:
    member = _own_member(session)
    signature = load_identity(session.folder.identity).sign(_statement(session, member))
    return Joined(
        role=session.assignment.role,
        size=size_band(patients_to_band(session)),
        space=session.patients.source.record.space,
        weights=session.dimensions.weights,
        latent=session.dimensions.latent,
        signed=SignedMember(member=member, signature=signature.hex()),
    )


def introduce(session: Session, step: Introduce) -> Done:
    roster = session.proposal.roster
    members = [signed.member for signed in step.members]
    names = sorted(member.site for member in members)
    if names != sorted(roster.identities) or _own_member(session) not in members:
        raise Refusal(
            Fault.KEYS,
            f"The coordinator introduced {listing(names)}, but the pinned roster has "
            f"{listing(sorted(roster.identities))}. Compare rosters with the other sites.",
        )
    for signed in step.members:
        site = signed.member.site
        if not roster.verifies(site, _statement(session, signed.member), signed.signature):
            raise Refusal(
                Fault.KEYS,
                f"The masking key of {site!r} is not signed by its identity in the pinned roster, "
                "for this study. Contact that site directly before going on.",
            )
    session.masker.meet(step.members)
    session.members = members
    return Done()


def _own_member(session: Session) -> Member:
    held = declared(session.held, session.study, trains=session.proposal.trains)
    return Member(
        site=session.name,
        masking_key=session.masker.public_key,
        holdings=() if session.proposal.joining else held,
        smallest_cohort=session.policy.smallest_cohort,
        smallest_cell=session.policy.smallest_cell,
    )


def _statement(session: Session, member: Member) -> bytes:
    return member.statement(job=session.job, proposal=session.proposal.digest)
