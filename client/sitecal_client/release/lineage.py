"""What a release remembers of those before it."""

from sitecal_shared.metrics.rates import Rate
from sitecal_shared.record import Record


class Lineage(Record):
    # The pipeline that later adapters must stay near, if that is not this release's own.
    anchor: str | None = None
    adapted_after_alarm: int = 0  # the last drift alarm that its adapter's patients came after
    parent_referred: Rate | None = None
    tighter_gate: float | None = None  # an earlier release's cut-off, while this one's is looser
