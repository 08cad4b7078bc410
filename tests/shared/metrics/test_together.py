"""A small site's rounded rates, against a search of every table of 11 to 49 patients."""

import numpy as np
import pandas as pd
import pytest

from sitecal_shared.metrics.rates import coarse_rate
from sitecal_shared.results import public_figures

COUNTS = ["referred", "reported", "wrong", "right", "covered", "missed"]


def published(referred, reported, wrong, right, covered, missed, **policy):
    tables = {
        "reasons": np.array([reported, referred]),
        "reported": np.array([[right, wrong]]),
        "coverage": np.array([[missed, covered]]),
    }
    return public_figures(tables, **policy)


@pytest.fixture(scope="module")
def every_table():
    """With whether all the tables that share its rates share a count of 1 to 10 too."""
    parts = np.indices((50,) * 3, np.int8).reshape(3, -1).T
    for _ in range(2):
        room = 50 - parts.sum(axis=1).clip(max=50)
        last = np.concatenate([np.arange(most, dtype=np.int8) for most in room])
        parts = np.column_stack([parts.repeat(room, axis=0), last])
    right, wrong, held, lost, gated = parts[parts.sum(axis=1) >= 11].T
    values = (held + lost + gated, right + wrong, wrong, right, right + held, wrong + lost)
    tables = pd.DataFrame(dict(zip(COUNTS, values, strict=True)))

    codes, code = {}, np.zeros((50, 50), np.int64)
    for yes, no in np.ndindex(code.shape):
        code[yes, no] = codes.setdefault(coarse_rate(yes, yes + no), len(codes))
    rates = sum(
        code[values[i], values[i + 1]] * len(codes) ** power for power, i in enumerate((0, 2, 4))
    )
    least, most = (tables.groupby(rates).transform(end) for end in ("min", "max"))
    return tables, ((least == most) & (least >= 1) & (least <= 10)).any(axis=1)


@pytest.mark.parametrize("exposed", [True, False])
def test_rates_are_withheld_exactly_where_they_would_give_a_count_away(every_table, exposed):
    tables, exposes = every_table
    for table in tables[exposes == exposed].sample(60, random_state=0).itertuples(index=False):
        assert (published(*map(int, table)).referred is None) == exposed


def test_one_referral_in_eleven_is_not_shown_by_the_want_of_an_error_rate():
    assert not any(dict(published(1, 10, 0, 10, 11, 0)).values())
    assert published(1, 10, 0, 10, 11, 0, named=["referred"]).referred.value == 0.1
