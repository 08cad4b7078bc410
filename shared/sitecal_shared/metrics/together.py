"""Whether a site's three rounded rates, read together, give away a count of 1 to 10 patients.

The answer depends only on the rates and the band of their total. So withholding on it says nothing
about the tables whose rates are shown.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from sitecal_shared.metrics.rates import MIN_PATIENTS, Rate

# From 200 patients on, each rounded value stands for ten counts.
_BANDS = (range(MIN_PATIENTS, 50), range(50, 200))

# A count and its total, for coverage, referrals and the error of reported labels.
Headline = Mapping[str, tuple[int, int]]


def gives_a_count_away(true: Headline, shown: Callable[[str, int, int], Rate | None]) -> bool:
    """`shown` gives what would be published for a figure's name, count and total."""
    band = next((band for band in _BANDS if true["referred"][1] in band), ())
    exposed = {(name, count) for name, count in _counts(true) if 0 < count < MIN_PATIENTS}
    for other in _lookalikes(true, shown, band) if exposed else ():
        exposed.intersection_update(_counts(other))
        if not exposed:
            break
    return bool(band and exposed)


def referrals_may_stand_alone(rate: Rate | None, patients: int) -> bool:
    """Where all three rates would give a count away. The tests search the tables that this allows.

    Showing this rate alone tells that the three were unsafe, which beside ~0% means exactly one
    referral. From 60 patients an interval follows its total, and too few tables share each.
    """
    return rate is not None and rate.value >= 0.2 and patients < 60


def _counts(headline: Headline) -> Iterator[tuple[str, int]]:
    for name, (count, total) in headline.items():
        yield name, count
        yield f"not {name}", total - count


def _lookalikes(
    true: Headline, shown: Callable[[str, int, int], Rate | None], band: range | tuple[()]
) -> Iterator[Headline]:
    """Every possible table that would publish the same."""

    @cache
    def counts(name: str, total: int) -> list[int]:
        rate = shown(name, *true[name])
        if rate is None:
            return list(range(total + 1)) if shown(name, 0, total) is None else []
        near, reach = round(rate.value * total), total // 20 + 1
        candidates = range(max(near - reach, 0), min(near + reach, total) + 1)
        return [count for count in candidates if shown(name, count, total) == rate]

    for patients in band:
        for referred in counts("referred", patients):
            reported = patients - referred
            for wrong in counts("reported_error", reported):
                for passed in range(reported, patients + 1):
                    for covered in counts("coverage", passed):
                        if 0 <= covered - (reported - wrong) <= passed - reported:
                            yield {
                                "coverage": (covered, passed),
                                "referred": (referred, patients),
                                "reported_error": (wrong, reported),
                            }
