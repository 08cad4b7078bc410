"""The counts behind a calibration, from which its guarantee is worded. None is a score."""

from typing import Literal

from sitecal_shared.conformal.error_bound import ErrorBound
from sitecal_shared.record import Record

Shortfall = Literal["patients", "out-of-domain", "miss-risk"]


class Evidence(Record):
    shortfall: Shortfall | None  # why nothing is guaranteed, if so
    counts: tuple[int, ...]  # in-domain patients who passed the gate, by level and then class
    refused: int  # in-domain patients who did not
    out_of_domain: int | None  # such patients who passed; None where risk control leaves them out
    pooled: tuple[int, ...]  # the classes that share a threshold
    borrowed: tuple[int, ...]  # the classes that rest on a threshold of the federation's
    largest_cost: float | None  # of a miss, where their mean cost is limited
    error_bound: ErrorBound | None = None  # where the study asks for one
    with_items: int | None = None  # patients, where each may count in several classes

    @property
    def patients(self) -> int:
        return sum(self.counts) if self.with_items is None else self.with_items
