"""Which classes fare worst, and what each is taken for."""

from collections.abc import Sequence
from dataclasses import dataclass

from sitecal_shared.metrics.detail import Row
from sitecal_shared.metrics.discrimination import ConfusionCell
from sitecal_shared.metrics.evaluation import Evaluation
from sitecal_shared.metrics.rates import MIN_PATIENTS
from sitecal_shared.names import FEW, in_words
from sitecal_shared.report.wording import about, counted, exactly, percent
from sitecal_shared.study import Study

NAMED = 3


@dataclass(frozen=True)
class ClassFigures:
    label: str
    patients: int | None
    sensitivity: float | None  # None where a coordinator may not know it
    auroc: float | None
    mistakes: list[ConfusionCell]  # the largest first

    @property
    def at_best(self) -> float:
        """Its sensitivity, or what the mistakes that are shown leave of it."""
        if self.sensitivity is None:
            return 1 - sum(cell.share for cell in self.mistakes)
        return self.sensitivity


def worst_first(rows: Sequence[Row], alpha: float | None = None) -> list[Row]:
    """Of errors or, given α, of coverage. A bad rate is judged by its interval's kinder end."""
    if len(rows) <= FEW:
        return list(rows)
    if alpha is None:
        return sorted(rows, key=lambda row: (-row.rate.low, -row.rate.value, row.rate.high))
    short = [row for row in rows if row.rate.value < 1 - alpha]
    rest = [row for row in rows if row.rate.value >= 1 - alpha]
    return sorted(short, key=lambda row: row.rate.high) + sorted(rest, key=lambda r: r.rate.value)


def weakest_classes(found: Evaluation) -> list[ClassFigures]:
    """Every class with a figure, the least often recognised first."""
    aurocs = {curve.label: curve.auroc for curve in found.roc}
    by_class: dict[str, list[ConfusionCell]] = {label: [] for label in aurocs}
    for cell in sorted(found.confusion, key=lambda cell: -cell.share):
        by_class.setdefault(cell.true, []).append(cell)
    classes = [
        ClassFigures(
            label,
            patients=sum(cell.count or 0 for cell in cells) or None,
            sensitivity=next(
                (cell.share for cell in cells if cell.predicted == label),
                0.0 if found.exact else None,
            ),
            auroc=aurocs.get(label),
            mistakes=[cell for cell in cells if cell.predicted != label],
        )
        for label, cells in by_class.items()
    ]
    return sorted(classes, key=lambda own: (own.at_best, own.sensitivity is None))


def weak_spots(found: Evaluation, study: Study) -> dict[str, list[str]]:
    """The worst few of each kind, under a title. A study of few classes shows them all instead."""
    if len(study.classes) <= FEW or not found.roc:
        return {}
    classes, alpha = weakest_classes(found), study.calibration.alpha
    judged = {
        own.label: own
        for own in classes
        if (own.patients or 0) >= MIN_PATIENTS
        or (not found.exact and (own.sensitivity is not None or own.mistakes))
    }
    unjudged = [label for label in study.classes if label not in judged]
    mistakes = sorted(
        (cell for own in classes for cell in own.mistakes),
        key=lambda cell: (-(cell.count or 0), -cell.share),
    )
    spots = {
        "Least often recognised": [_recognised(own) for own in judged.values() if own.at_best < 1],
        "Clearly under the target coverage": [
            _rated(row)
            for row in worst_first(found.coverage_by_class, alpha)
            if row.rate.high < 1 - alpha
        ],
        "Most often confused": [
            f"{cell.true}, taken for {cell.predicted} "
            f"({counted(cell.count, 'patient') if cell.count else about(cell.share)})"
            for cell in mistakes[:NAMED]
        ],
        "Most often wrong when reported": [
            _rated(row) for row in worst_first(found.reported_error_by_label) if row.rate.value
        ],
        "Too few patients to judge": [in_words(unjudged, NAMED)] if unjudged else [],
    }
    return {title: items[:NAMED] for title, items in spots.items() if items}


def _recognised(own: ClassFigures) -> str:
    if own.patients:
        return f"{own.label} ({exactly(own.at_best)} of {own.patients:,})"
    if own.sensitivity is None:
        return f"{own.label} ({about(max(own.at_best, 0.05))} at most)"
    return f"{own.label} ({about(own.sensitivity)})"


def _rated(row: Row) -> str:
    rate = row.rate
    figure = f"{rate.count:,} of {rate.total:,}" if rate.total else percent(rate)
    return f"{in_words(row.labels, 2)}{', together' * (len(row.labels) > 1)} ({figure})"
