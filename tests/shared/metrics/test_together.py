"""A small site's rounded rates, against a search of every table of 11 to 59 patients."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from sitecal_shared.metrics.rates import coarse_rate
from sitecal_shared.metrics.together import referrals_may_stand_alone
from sitecal_shared.results import public_figures

COUNTS = ["referred", "reported", "wrong", "right", "covered", "missed"]


def published(referred, reported, wrong, right, covered, missed, **policy):
    tables = {
        "reasons": np.array([reported, referred]),
        "reported": np.array([[right, wrong]]),
        "coverage": np.array([[missed, covered]]),
    }
    return public_figures(tables, **policy)


def searched(fewest, beyond):
    """With whether all the tables that share its rates share a count of 1 to 10 too."""
    parts = np.indices((beyond,) * 3, np.int8).reshape(3, -1).T
    for _ in range(2):
        room = beyond - parts.sum(axis=1).clip(max=beyond)
        last = np.concatenate([np.arange(most, dtype=np.int8) for most in room])
        parts = np.column_stack([parts.repeat(room, axis=0), last])
    right, wrong, held, lost, gated = parts[parts.sum(axis=1) >= fewest].T
    values = (held + lost + gated, right + wrong, wrong, right, right + held, wrong + lost)
    tables = pd.DataFrame(dict(zip(COUNTS, values, strict=True)))

    codes, code = {}, np.zeros((beyond, beyond), np.int64)
    for yes, no in np.ndindex(code.shape):
        code[yes, no] = codes.setdefault(coarse_rate(yes, yes + no), len(codes))
    rates = sum(
        code[values[i], values[i + 1]] * len(codes) ** power for power, i in enumerate((0, 2, 4))
    )
    least, most = (tables.groupby(rates).transform(end) for end in ("min", "max"))
    return tables, ((least == most) & (least >= 1) & (least <= 10)).any(axis=1)


@pytest.fixture(scope="module")
def every_table():
    return searched(11, 50)


@pytest.mark.parametrize("exposed", [True, False])
def test_rates_are_withheld_exactly_where_they_would_give_a_count_away(every_table, exposed):
    tables, exposes = every_table
    for table in tables[exposes == exposed].sample(60, random_state=0).itertuples(index=False):
        shown = published(*map(int, table))
        referred = coarse_rate(table.referred, table.referred + table.reported)
        assert shown.referred == (None if exposed and referred.value < 0.2 else referred)
        assert shown.coverage == (
            None if exposed else coarse_rate(table.covered, table.covered + table.missed)
        )
        assert not (exposed and shown.reported_error)


def shared_small_counts(tables):
    return [
        name for name in COUNTS if tables[name].nunique() == 1 and 1 <= tables[name].min() <= 10
    ]


def test_the_choice_to_show_referrals_alone_or_nothing_gives_no_count_away(every_table):
    tables, exposes = every_table
    by_outcome, beside_none = defaultdict(list), []
    for (referred, reported), some in tables[exposes].groupby(["referred", "reported"]):
        rate = coarse_rate(referred, patients := int(referred) + int(reported))
        by_outcome[rate if referrals_may_stand_alone(rate, patients) else None].append(some)
        beside_none += [some] * (rate.value == 0)
    assert len(by_outcome) > 20 and None in by_outcome
    for outcome, parts in by_outcome.items():
        assert not shared_small_counts(pd.concat(parts)), outcome
    assert shared_small_counts(pd.concat(beside_none)) == ["referred"]  # why a low rate may not


def test_nor_does_it_among_50_to_59_patients():
    """The same search. Each outcome is cleared by tables that `public_figures` really gives it."""
    tables, exposes = searched(50, 60)
    tables = tables[exposes].groupby(["referred", "reported"]).sample(frac=1, random_state=0)
    by_outcome = defaultdict(list)
    for (referred, reported), some in tables.groupby(["referred", "reported"]):
        rate = coarse_rate(referred, patients := int(referred) + int(reported))
        by_outcome[rate if referrals_may_stand_alone(rate, patients) else None].append(some[:2])
    for outcome, parts in by_outcome.items():
        some = pd.concat(parts)
        expected = {"coverage": None, "referred": outcome, "reported_error": None}
        alike = [dict(published(*map(int, table))) == expected for table in some.to_numpy()]
        assert any(alike) and not shared_small_counts(some[alike]), outcome


def test_a_small_site_that_refers_many_still_says_so():
    table = (12, 16, 1, 15, 26, 1)
    assert dict(published(*table)) == {
        "coverage": None,
        "referred": coarse_rate(12, 28),
        "reported_error": None,
    }
    assert published(*table, smallest_cell=12).referred is None


def test_one_referral_in_eleven_is_not_shown_by_the_want_of_an_error_rate():
    assert not any(dict(published(1, 10, 0, 10, 11, 0)).values())
    assert published(1, 10, 0, 10, 11, 0, named=["referred"]).referred.value == 0.1
