"""Which items each site shows, given what all of them can.

The coordinator's process sees the federation's sums. Less the published cells, such a sum leaves
the total of the sites that withheld theirs. So that total must be over as many sites as any sum:
where too few withhold an item, others withhold it with them. Each site works this out for itself,
from signed statements.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field, StringConstraints

from sitecal_shared.identity.roster import Signature
from sitecal_shared.limits import MAX_TABLE_ROWS
from sitecal_shared.protocol.membership import Member, cohort
from sitecal_shared.publication.layout import Item, Layout
from sitecal_shared.record import Record
from sitecal_shared.settings.base import Name


class Outline(Record):
    """What a site could show. It holds no figure."""

    site: Name
    smallest_cell: int = Field(ge=1, le=MAX_TABLE_ROWS)
    showable: Annotated[str, StringConstraints(pattern=r"^[01]*$", max_length=2048)]  # by item

    def items(self, layout: Layout) -> set[Item]:
        return {item for item, bit in zip(layout.items, self.showable, strict=True) if bit == "1"}

    def statement(self, *, job: str, proposal: str) -> bytes:
        return json.dumps(["sitecal outline", job, proposal, self.model_dump()]).encode()


class SignedOutline(Record):
    outline: Outline
    signature: Signature


def agreed_items(
    layout: Layout, showable: Mapping[str, set[Item]], members: Sequence[Member]
) -> dict[str, set[Item]]:
    shown = {site: layout.standing(items) for site, items in showable.items()}
    company = {member.site: member.smallest_cohort for member in members}
    # Those with least to lose keep the others company, and the same ones each time.
    in_turn = sorted(shown, key=lambda site: (len(shown[site]), site))
    sums = [(item, holding) for item in layout.items for holding in layout.summed_over(item)]
    cohorts = {holding: set(cohort(members, holding)) for holding in {pair[1] for pair in sums}}
    settled = False
    while not settled:
        settled = True
        for item, holding in sums:
            summed = [site for site in in_turn if site in cohorts[holding]]
            hiding = [site for site in summed if item not in shown[site]]
            short = max((company[site] for site in hiding), default=0) - len(hiding)
            for site in [site for site in summed if item in shown[site]][: max(short, 0)]:
                shown[site], settled = layout.standing(shown[site] - {item}), False
    return shown
