"""Numbers as the certificate writes them."""

from decimal import Decimal


def all_but(share: float) -> str:
    """0.025 gives '97.5%', with no rounding up."""
    return _percent(1 - Decimal(str(share)))


def percent(share: float) -> str:
    return _percent(Decimal(str(share)))


def _percent(share: Decimal) -> str:
    return f"{(share * 100).normalize():f}%"


def count(number: int, kind: str) -> str:
    return f"{number:,} {kind} patient{'' if number == 1 else 's'}"
