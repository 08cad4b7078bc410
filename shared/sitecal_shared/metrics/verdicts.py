"""What a site may say of its fairness under its own name. No level is named or counted."""

from typing import get_args

from pydantic import Field, field_validator

from sitecal_shared.limits import MAX_CLASSES
from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.fairness import Gap, Measure, assess_gap
from sitecal_shared.metrics.rates import COARSE_STEPS, ERROR_LEVEL, nearest
from sitecal_shared.metrics.tables import Tables, group_table
from sitecal_shared.record import Record
from sitecal_shared.study import Study


class CoarseGap(Record):
    gap: float = Field(ge=0, le=MAX_CLASSES)  # a gap in set size can exceed 1
    could_be_chance: bool

    @field_validator("gap")
    @classmethod
    def _is_coarse(cls, gap: float) -> float:
        if nearest(gap, COARSE_STEPS) != gap:
            raise ValueError("a public gap is rounded to 0.05")
        return gap


class GroupVerdict(Record):
    """None where fewer than two levels have enough patients."""

    accuracy: CoarseGap | None
    coverage: CoarseGap | None
    set_size: CoarseGap | None


def group_verdicts(tables: Tables, study: Study, *, smallest_cell: int) -> tuple[GroupVerdict, ...]:
    """In the order of the study's groups, so that the answer needs no names."""
    detail = Detail(exact=False, smallest_cell=smallest_cell)

    def gap(group: str, measure: Measure) -> CoarseGap | None:
        table = tables[group_table(study, group, measure)]
        return _coarse(assess_gap(measure, study.levels(group), table, detail))

    return tuple(
        GroupVerdict(**{measure: gap(group, measure) for measure in get_args(Measure)})
        for group in study.groups
    )


def _coarse(found: Gap) -> CoarseGap | None:
    if found.gap is None or found.p_value is None:
        return None
    rounded = nearest(found.gap.value, COARSE_STEPS)
    return CoarseGap(gap=rounded, could_be_chance=found.p_value > ERROR_LEVEL)
