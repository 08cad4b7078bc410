import math
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal import ranking
from sitecal_shared.conformal.ranking import Ranking


@given(
    st.integers(0, 2**32),
    st.lists(st.integers(0, 150), min_size=1, max_size=4),
    st.sampled_from([1, 500, 2**16]),
)
def test_each_place_is_what_sorting_gives(seed, sizes, at_once):
    rng = np.random.default_rng(seed)
    strata = np.repeat(np.arange(len(sizes)), sizes)
    values = np.concatenate([np.sort(rng.random(size)) for size in sizes])
    members = rng.random((7, len(values))) < rng.random((7, 1))
    with patch.object(ranking, "_CELLS_AT_ONCE", at_once):
        ranked = Ranking.of(values, members, np.array(sizes))
    places = rng.integers(0, ranked.counts + 1)
    for (row, stratum), found in np.ndenumerate(ranked.highest(places)):
        falling = [math.inf, *sorted(values[members[row] & (strata == stratum)], reverse=True)]
        assert len(falling) - 1 == ranked.counts[row, stratum]
        assert found == falling[places[row, stratum]]
