"""A test martingale that notices when new patients stop resembling those before them."""

from collections.abc import Iterable, Sequence

from sortedcontainers import SortedList

# By Ville's inequality, exchangeable patients ever reach this with probability 1/100 at most.
ALARM_AT = 100.0
BETS = (-1.5, -0.75, 0.75, 1.5)


class DriftMonitor:
    """Give it each patient's distance once, in arrival order, until it alarms.

    `references` are the calibration patients' distances. To resume, add those of the arrivals so
    far, and pass `arrivals` and `wealth` as they were.
    """

    def __init__(
        self,
        references: Iterable[float],
        *,
        arrivals: int = 0,
        wealth: Sequence[float] = (0.0,) * len(BETS),
    ) -> None:
        self._references = SortedList(references)
        self.arrivals = arrivals
        self.wealth = list(wealth)

    @property
    def statistic(self) -> float:
        return sum(self.wealth) / len(BETS) + 1 / (self.arrivals + 1)

    @property
    def alarmed(self) -> bool:
        return self.statistic >= ALARM_AT

    def p_value(self, distance: float, noise: float) -> float:
        """`noise` is uniform on [0, 1), and breaks ties."""
        known = len(self._references)
        up_to = self._references.bisect_right(distance)
        ties = up_to - self._references.bisect_left(distance)
        return float(known - up_to + noise * (1 + ties)) / (known + 1)

    def observe(self, distance: float, noise: float) -> None:
        edge = self.p_value(distance, noise) - 0.5
        self.arrivals += 1
        # Each arrival opens a new bet, so a late change is not paid for by the calm before it.
        stake = 1 / (self.arrivals * (self.arrivals + 1))
        self.wealth = [
            (wealth + stake) * (1 + bet * edge)
            for wealth, bet in zip(self.wealth, BETS, strict=True)
        ]
        self._remember(distance)

    def _remember(self, distance: float) -> None:
        # Only against a growing reference are the p-values independent.
        self._references.add(distance)
