"""Which calibration patients set each class's own threshold."""

from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Ints
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import Study

FEWEST_POOLED = 3


@dataclass(frozen=True)
class Strata:
    table: Ints  # levels × classes: the stratum of each cell. One row unless by group.
    order: Ints  # the patients' rows, stratum by stratum, each in rising order of score
    sizes: Ints  # patients in each stratum
    counts: list[int]  # patients in each cell, row by row

    @property
    def members(self) -> list[Ints]:
        return np.split(self.order, self.sizes.cumsum()[:-1])


def level_names(study: Study) -> tuple[str, ...]:
    """Empty unless the guarantee is by group."""
    group = study.calibration.group
    return () if group is None else study.levels(group)


def checked_levels(level: Ints, levels: int) -> Ints:
    """Each patient's row in a table with that many levels."""
    if levels == 1:
        return np.zeros(len(level), dtype=np.int64)
    if len(level) and not 0 <= level.min() <= level.max() < levels:
        raise SitecalError(
            f"a patient's level is not one of the group's {levels}; "
            "map it to a level of the study, or to 'Not reported'"
        )
    return level


def rare_classes(study: Study, patients: int, expected_counts: tuple[int, ...]) -> tuple[int, ...]:
    """The classes that share one threshold under guarantee = "class".

    Counting the calibration labels would treat a new patient's class unlike the others', so
    the class mix comes from training and tuning.
    """
    if study.calibration.guarantee != "class" or not expected_counts:
        return ()
    if len(expected_counts) != len(study.classes):
        raise SitecalError(
            f"expected_counts has {len(expected_counts)} counts; "
            f"give one count for each of the study's {len(study.classes)} classes"
        )
    enough = 2 * fewest_patients(study.calibration) * sum(expected_counts)
    rare = tuple(i for i, count in enumerate(expected_counts) if count * patients < enough)
    return rare if len(rare) >= FEWEST_POOLED else ()


def stratify(labels: Ints, level: Ints, study: Study, pooled: tuple[int, ...]) -> Strata:
    """Of patients in rising order of score."""
    classes, levels = len(study.classes), len(level_names(study)) or 1
    table = np.arange(levels * classes)
    cells = labels if levels == 1 else checked_levels(level, levels) * classes + labels
    counts = np.bincount(cells, minlength=len(table)).tolist()
    if pooled:
        table[list(pooled)] = pooled[0]
        cells = table[cells]
    order, sizes = np.argsort(cells, kind="stable"), np.bincount(cells, minlength=len(table))
    return Strata(table.reshape(levels, classes), order, sizes, counts)
