import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.metrics.detail import merge_cells

tables = st.lists(st.integers(0, 40), min_size=1, max_size=12)


def merged(counts):
    return [sum(counts[index] for index in run) for run in merge_cells(counts)]


@pytest.mark.parametrize(
    ("counts", "shown"), [((40, 25, 7), [40, 32]), ((40, 6, 7), [40, 13]), ((5, 4), [])]
)
def test_known_merges(counts, shown):
    assert merged(counts) == shown


@given(tables)
def test_every_cell_is_shown_once_among_eleven_patients(counts):
    cells = [index for run in merge_cells(counts) for index in run]
    assert cells == (list(range(len(counts))) if sum(counts) >= 11 else [])
    assert all(total >= 11 for total in merged(counts))


@given(tables)
def test_a_table_without_small_cells_could_lie_behind_every_merge(counts):
    innocent = [0] * len(counts)
    for run, total in zip(merge_cells(counts), merged(counts), strict=True):
        innocent[run[-1]] = total
    assert merge_cells(innocent) == merge_cells(counts)
    assert merged(innocent) == merged(counts)
