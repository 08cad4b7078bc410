"""What a calibration guarantees, for the certificate and the report. It holds nobody's score."""

from typing import Literal

from sitecal_shared.record import Record

# own: guaranteed by the site's patients of this class. pooled: guaranteed only together with the
# other rare classes. always: in every set, for want of patients. federation: protected by the
# federation's threshold, with no guarantee. none: no protection of its own.
Basis = Literal["own", "pooled", "always", "federation", "none"]
# Whose distances set the gate. earlier: kept from the release before a drift alarm.
GateSource = Literal["tuning", "calibration", "earlier"]
GateOrNone = Literal[GateSource, "none"]


class ClassGuarantee(Record):
    label: str
    level: str | None = None  # the group's level, under guarantee = "group"
    patients: int  # calibration patients who passed the gate
    basis: Basis
    patients_needed: int  # how many more would give it its own guarantee
    sentence: str  # the basis in plain words, the same for every class that has it


class ErrorGuarantee(Record):
    """The bound on the share of reported labels that are wrong. Without it, none is reported."""

    holds: bool
    max_error: float
    delta: float
    patients_needed: int | None  # more confident and right; None if their error rate is too high
    sentence: str


class Guarantee(Record):
    holds: bool
    alpha: float
    pac_delta: float | None
    mode: Literal["auto", "overall", "class", "group"]
    patients: int  # in-domain calibration patients who passed the gate
    patients_needed: int  # how many more the site needs; 0 where the guarantee holds
    gate: GateOrNone
    classes: tuple[ClassGuarantee, ...]
    sentence: str  # the guarantee, or why there is none, in plain words
    notes: tuple[str, ...]  # further facts in plain words: the gate, risk control, assumptions
    how_measured: str = ""  # what the figures for its calibration patients are, in plain words
    error_bound: ErrorGuarantee | None = None  # where the study asks for one

    def by_itself(self, level: str | None = None) -> set[str]:
        """The classes with a guarantee of their own: at this level, or else at every level."""
        rows = [row for row in self.classes if level in (None, row.level)]
        return {row.label for row in rows} - {row.label for row in rows if row.basis != "own"}
