"""A figure under every bootstrap draw, from which differences and ratios get their intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sitecal.validation.analysis.findings import Finding
from sitecal_shared.arrays import Floats
from sitecal_shared.metrics.bootstrap import difference_interval, interval
from sitecal_shared.metrics.rates import Estimate


@dataclass(frozen=True, slots=True)
class Measure:
    values: Floats  # the estimate, then its draws; only the estimate where no patient is drawn
    by_repeat: Floats  # NaN where a repeat has none
    patients: int | None = None
    effective: float = (
        1  # for a share: as many patients, equally often measured, would tell as much
    )
    limits: Estimate | None = None  # in place of the draws' percentiles
    monte_carlo_error: float | None = None
    detail: str = ""
    sparse: bool = False  # too few patients of some class for the draws to show the doubt

    @property
    def value(self) -> float:
        return float(self.values[0])

    def finding(self, least: float, most: float) -> Finding:
        """The metric lies from `least` to `most`."""
        limits = None if self.sparse else self.limits or interval(self.values)
        if limits:
            low, high = max(limits.low, least), min(limits.high, most)
            limits = Estimate(
                value=self.value, low=min(low, self.value), high=max(high, self.value)
            )
        repeats = self.by_repeat[~np.isnan(self.by_repeat)]
        return Finding(
            value=self.value,
            # Patients without a single error give draws that never vary, which is not certainty.
            interval=limits if limits and limits.high - limits.low > 1e-9 else None,
            patients=self.patients,
            repeats=len(repeats) or None,
            between_repeats=float(repeats.std(ddof=1)) if len(repeats) > 1 else None,
            monte_carlo_error=self.monte_carlo_error,
            detail=self.detail,
        )


def combined(how: Callable[[Floats, Floats], Floats], one: Measure, other: Measure) -> Measure:
    """Draw by draw, and repeat by repeat."""
    return Measure(
        values=how(one.values, other.values),
        by_repeat=how(one.by_repeat, other.by_repeat),
        patients=one.patients,
        sparse=one.sparse or other.sparse,
    )


def difference(one: Measure, other: Measure) -> Measure:
    return _as_difference(combined(np.subtract, one, other))


def _as_difference(measure: Measure) -> Measure:
    """One lucky training run helps every patient at once, which only the repeats can show."""
    repeats = measure.by_repeat[~np.isnan(measure.by_repeat)]
    error = float(repeats.std(ddof=1) / np.sqrt(len(repeats))) if len(repeats) > 1 else 0
    return replace(measure, limits=difference_interval(measure.values, least_error=error))


def mean_of(measures: Sequence[Measure], *, differences: bool) -> Measure:
    """Of figures on different patients, each figure counting once."""
    mean = Measure(
        values=np.mean([measure.values for measure in measures], axis=0),
        by_repeat=np.mean([measure.by_repeat for measure in measures], axis=0),
        patients=sum(measure.patients or 0 for measure in measures),
        sparse=2 * sum(measure.sparse for measure in measures) > len(measures),
    )
    return _as_difference(mean) if differences else mean


def lowest(measures: dict[str, Measure]) -> Measure:
    """With its own interval, which does not allow for its having been picked."""
    name = min(measures, key=lambda name: measures[name].value)
    return replace(measures[name], detail=name)
