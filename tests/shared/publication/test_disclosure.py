"""No small count follows from a rate, a row's total, or the federation's sums."""

from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.metrics.rates import clopper_pearson
from sitecal_shared.protocol.membership import Holding, Member
from sitecal_shared.publication.agreement import agreed_items
from sitecal_shared.publication.layout import Cut, Layout
from sitecal_shared.publication.small_cells import Bands, showable_stops
from sitecal_shared.study import Study

LAYOUT = Layout.of(Study(classes=("a", "b", "c", "d"), publication={}))
COUNTS = st.lists(st.integers(0, 40), min_size=4, max_size=4).filter(any)


@pytest.mark.parametrize("patients", [22, 23, 26, 27, 31, 60, 100, 333])
def test_a_rate_beside_its_total_leaves_five_counts_and_all_small_ones(patients):
    alike = defaultdict(list)
    for count in range(patients + 1):
        alike[Bands.of(patients, 11, published=True).rate(count)].append(count)
    first, *_, last = alike.values()
    assert min(map(len, alike.values())) >= 5
    assert set(range(11)) <= set(first)
    assert set(range(patients - 10, patients + 1)) <= set(last)


@given(st.data(), st.integers(1, 400), st.sampled_from([1, 3, 11, 30]), st.booleans())
def test_a_range_holds_the_true_rate_and_its_interval(data, patients, smallest, published):
    left_out = data.draw(st.integers(0, patients - 1))
    total = patients - left_out
    count = data.draw(st.integers(0, total))
    shown = Bands.of(patients, smallest, published=published).rate(count, left_out=left_out)
    if shown is None:
        assert total < 3 * smallest + 5
        return
    low, high = clopper_pearson(count, total)
    assert shown.least - 0.0005 <= count / total <= shown.most + 0.0005
    assert shown.low <= low
    assert high <= shown.high


@given(COUNTS, st.booleans())
def test_cells_are_large_and_add_up(counts, ends_in_rest):
    stops = showable_stops(counts, 11, ends_in_rest=ends_in_rest)
    cells = [sum(counts[start:stop]) for start, stop in pairwise([0, *stops])]
    assert sum(cells) == (sum(counts) if sum(counts) >= 11 else 0)
    assert all(cell >= 11 for cell in cells[:-1])
    assert not cells or cells[-1] >= 11 or (ends_in_rest and cells[-1] == 0)


@given(st.lists(COUNTS, min_size=3, max_size=7))
def test_subtraction_leaves_a_sum_over_three_sites_or_nothing(sites):
    showable, members = {}, []
    for number, counts in enumerate(sites):
        cuts = {Cut(0, stop) for stop in showable_stops(counts, 11, ends_in_rest=False)}
        showable[f"site {number}"] = cuts | {LAYOUT.evaluated} if cuts else set()
        facts = {"site": f"site {number}", "holdings": (Holding.HELD_OUT,), "smallest_cohort": 3}
        members.append(Member.model_construct(**facts))
    shown = agreed_items(LAYOUT, showable, members)
    assert all(shown[site] <= showable[site] for site in shown)
    for item in (LAYOUT.evaluated, *(Cut(0, stop) for stop in range(1, 5))):
        hiding = sum(item not in items for items in shown.values())
        assert hiding == 0 or hiding >= 3
    if min(map(min, sites)) >= 11:
        assert shown == showable
