"""What the sentences of a certificate have in common."""

from decimal import ROUND_CEILING, Decimal

ASSUMPTION = (
    "The guarantee assumes that new patients come from the same population as the calibration "
    "patients, and that their slides are prepared and scanned in the same way. It is an average "
    "over patients, and says nothing about any one of them."
)


def all_but(share: float) -> str:
    """0.025 gives '97.5%', with no rounding up."""
    return _percent(1 - Decimal(str(share)))


def percent(share: float) -> str:
    return _percent(Decimal(str(share)))


def at_least(probability: float) -> str:
    """Rounded up, with two figures of what it lacks: 0.99975 gives '99.975%'."""
    exact = Decimal(str(probability))
    step = Decimal(1).scaleb(min((1 - exact).adjusted() - 1, -3))
    return _percent(exact.quantize(step, ROUND_CEILING))


def _percent(share: Decimal) -> str:
    return f"{(share * 100).normalize():f}%"


def count(number: int, kind: str) -> str:
    return f"{number:,} {kind} patient{'' if number == 1 else 's'}"
