"""How the reports and the certificate write masks' figures."""

from collections.abc import Iterator

from sitecal_shared.metrics.masks import MaskEvaluation
from sitecal_shared.metrics.rates import Estimate

MASK_MEASURES = {
    "calibrated_dice": "Dice of the calibrated mask",
    "missed": "Share of the structure that the calibrated mask misses",
    "dice": "Dice at probability 0.5",
    "iou": "IoU at probability 0.5",
    "hausdorff": "Hausdorff distance at probability 0.5, in pixels",
    "boundary_f1": "Boundary F1 at probability 0.5",
    "error_overlap": "Overlap of errors at probability 0.5 with uncertainty",
}


def figure(masks: MaskEvaluation, name: str, *, exact: bool = True) -> str:
    found: Estimate | None = getattr(masks, name)
    return "–" if found is None else f"{'' if exact else '~'}{_number(found.value, name, exact)}"


def interval(masks: MaskEvaluation, name: str, *, exact: bool = True) -> str:
    """Empty where nothing shows how patients vary."""
    found: Estimate | None = getattr(masks, name)
    if found is None or found.low == found.high:
        return ""
    return f"{_number(found.low, name, exact)}–{_number(found.high, name, exact)}"


def mask_lines(masks: MaskEvaluation) -> Iterator[str]:
    if masks.dice is None:
        yield "No such patients."
    for name, title in MASK_MEASURES.items():
        if getattr(masks, name):
            limits = interval(masks, name)
            yield f"{title}: {figure(masks, name)}{limits and f' (95% interval {limits})'}"


def _number(value: float, name: str, exact: bool) -> str:
    return f"{value:.{0 if name == 'hausdorff' else 3 if exact else 2}f}"
