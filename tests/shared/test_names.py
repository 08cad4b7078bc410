from hypothesis import given, settings
from hypothesis import strategies as st

from sitecal_shared.names import in_words, short_names
from tests.long_names import CLASSES, SITES

WORDS = st.sampled_from(["University Hospital of ", "North", "field ", "1", "2", "\x1b", "\n"])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(WORDS, max_size=9).map("".join), unique=True), st.integers(16, 40))
def test_names_that_differ_still_differ_when_short(names, most):
    short = short_names(names, most)
    assert len(set(short)) == len(names)
    assert all(len(name) <= most and name.isprintable() for name in short)


def test_the_word_that_differs_is_kept():
    names = [f"Invasive carcinoma of the breast, grade {n}" for n in (1, 2)] + ["Normal"]
    assert [name[-1] for name in short_names(names, 24)] == ["1", "2", "l"]
    for name, short in zip(SITES, short_names(SITES, 24), strict=True):
        assert all(town in short for town in ("North", "East", "West", "South") if town in name)


def test_a_list_stays_short_and_counts_the_rest():
    assert [in_words(list("abc")[:n]) for n in range(4)] == ["", "a", "a and b", "a, b and c"]
    assert in_words(list("abcd"), most=3) == "a, b and 2 more"
    assert in_words(["a, b", "c"]) == "a, b; and c"
    assert in_words(SITES[:8]) == f"{SITES[0]}; {SITES[1]}; and 6 more"
    assert all(name in in_words(CLASSES, most=None) for name in CLASSES)
