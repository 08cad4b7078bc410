"""The values that each metric can take. No interval reaches past them."""

from math import inf

from sitecal.validation.analysis.findings import Key

# 1 − after ÷ before
RELATIVE = (
    "error_reduction",
    "error_reduction_from_reference",
    "intervention_variance_fall",
    "intervention_variance_fall_from_reference",
)
_UNBOUNDED = ("nll", "stream_entropy", "intervention_variance")


def possible(key: Key, classes: int) -> tuple[float, float]:
    """For a metric that has an interval."""
    if key.metric in RELATIVE:
        low, high = -inf, 1.0
    elif key.metric in _UNBOUNDED:
        low, high = 0, inf
    else:
        low, high = 0, {"brier": 2, "set_size": classes, "set_size_gap": classes}.get(key.metric, 1)
    return (low - high, high - low) if key.minus else (low, high)
