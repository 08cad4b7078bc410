"""This site's part of the publication table."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from sitecal_client.external.figures import measurements
from sitecal_client.stages.session import Session, earlier
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, UNLABELLED
from sitecal_shared.identity.roster import load_identity
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.publication import OutlineTable, PublishTable
from sitecal_shared.protocol.step import Step
from sitecal_shared.publication.agreement import Outline, SignedOutline, agreed_items
from sitecal_shared.publication.layout import METRICS, Block, Cut, Item, Layout
from sitecal_shared.publication.small_cells import showable_stops
from sitecal_shared.publication.table import Cell, Flow, Published
from sitecal_shared.roles import Split


def outline(session: Session, step: OutlineTable) -> SignedOutline:
    own = _own_outline(session)
    signature = load_identity(session.folder.identity).sign(_statement(session, own))
    return SignedOutline(outline=own, signature=signature.hex())


def publish(session: Session, step: PublishTable) -> Published:
    layout = Layout.of(session.study)
    outlines = _verified(session, step)
    showable = {each.site: each.items(layout) for each in outlines}
    shown = agreed_items(layout, showable, session.members)[session.name]
    blocks = tuple(
        _cells(_counts(session, layout, block), number, shown)
        for number, block in enumerate(layout.blocks)
    )
    # Beside the federation's sums, finer rates at the other sites would refine this one's.
    smallest = max(each.smallest_cell for each in outlines)
    metrics = measurements(
        earlier(session.tables.get(layout.population)),
        earlier(session.frozen).scores.take(session.among_frozen(layout.population)),
        session.study,
        smallest=smallest,
        size_is_published=layout.evaluated in shown,
        by_class=blocks[0] if layout.settings.classes else (),
        seed=session.own_seed("publication"),
    )
    allowed = session.policy.published_parts
    return Published(
        smallest_cell=smallest,
        refused=tuple(part for part in layout.settings.parts if part not in allowed),
        flow={stage: count for stage, count in flow(session).items() if stage in shown},
        characteristics=blocks,
        metrics=metrics if METRICS in shown else (),
    )


HANDLERS: dict[type[Step], Callable[[Session, Any], Any]] = {
    OutlineTable: outline,
    PublishTable: publish,
}


def flow(session: Session) -> dict[Flow, int]:
    held_out, tested = session.held[Holding.HELD_OUT], session.held[Holding.TEST]
    others = np.setdiff1d(session.rows(Split.PREDICT, Split.TEST), np.union1d(held_out, tested))
    labels = session.labels[others]
    return {
        Flow.WITHOUT_FEATURES: len(session.patients.without_features),
        Flow.UNLABELLED: int((labels == UNLABELLED).sum()),
        Flow.OUT_OF_DOMAIN: int((labels != UNLABELLED).sum()),
        Flow.TRAINED: len(session.rows(Split.TRAIN)),
        Flow.TUNED: len(session.rows(Split.TUNE)),
        Flow.CALIBRATED: len(held_out),
        Flow.TESTED: len(tested),
    }


def patients_to_band(session: Session) -> int:
    """Near the edge of a size band, the published counts would give away a withheld one."""
    if (asked := session.study.publication) is None:
        return len(set(session.patients.cohort.patients))
    smallest = session.policy.published_cell(asked)
    counts = flow(session) | {Flow.WITHOUT_FEATURES: 0}
    return sum(count for count in counts.values() if count >= smallest)


def _own_outline(session: Session) -> Outline:
    layout, allowed = Layout.of(session.study), session.policy.published_parts
    smallest = session.policy.published_cell(layout.settings)
    items: set[Item] = {METRICS} if "metrics" in allowed else set()
    stages = set(Flow) if "flow" in allowed else set()
    for number, block in enumerate(layout.blocks):
        if block.part in allowed:
            counts = _counts(session, layout, block)
            stops = showable_stops(counts, smallest, ends_in_rest=block.ends_in_rest)
            items |= {Cut(number, stop) for stop in stops}
            stages.add(layout.evaluated)
    items |= {s for s, n in flow(session).items() if s in stages and not 0 < n < smallest}
    bits = "".join("01"[item in items] for item in layout.items)
    return Outline(site=session.name, smallest_cell=smallest, showable=bits)


def _verified(session: Session, step: PublishTable) -> list[Outline]:
    roster, outlines = session.proposal.roster, [signed.outline for signed in step.outlines]
    if sorted(each.site for each in outlines) != sorted(roster.identities) or not all(
        roster.verifies(signed.outline.site, _statement(session, signed.outline), signed.signature)
        for signed in step.outlines
    ):
        raise Refusal(
            Fault.KEYS,
            "The coordinator did not pass on each site's own signed outline of the publication "
            "table, so this site published nothing. Contact the other sites directly.",
        )
    return outlines


def _statement(session: Session, of: Outline) -> bytes:
    return of.statement(job=session.job, proposal=session.proposal.digest)


def _counts(session: Session, layout: Layout, block: Block) -> list[int]:
    if block.group:
        levels = session.patients.cohort.levels[block.group]
    else:
        levels = np.where(session.labels == OUT_OF_DOMAIN, len(block.levels) - 1, session.labels)
    counts = np.bincount(levels[session.held[layout.population]], minlength=len(block.levels))
    return [int(count) for count in counts]


def _cells(counts: list[int], block: int, shown: set[Item]) -> tuple[Cell, ...]:
    stops = [stop for stop in range(1, len(counts) + 1) if Cut(block, stop) in shown]
    return tuple(
        Cell(start=start, stop=stop, patients=sum(counts[start:stop]))
        for start, stop in pairwise([0, *stops])
    )
