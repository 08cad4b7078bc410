import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.limits import MAX_SITES
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.fixed_point import LARGEST_WORD, Number, Part, decode, encode
from sitecal_shared.protocol.masking import BLOCK_WORDS, Masker
from sitecal_shared.protocol.membership import Holding, Member, SignedMember, cohort


def member(site, key="0" * 64, *, holdings=(Holding.TRAINING,), smallest=3):
    return Member(
        site=site, masking_key=key, holdings=holdings, smallest_cohort=smallest, smallest_cell=11
    )


def maskers(count):
    made = {f"site {index}": Masker(f"site {index}") for index in range(count)}
    signed = [
        SignedMember(member=member(site, masker.public_key), signature=masker.public_key * 2)
        for site, masker in made.items()
    ]
    for masker in made.values():
        masker.meet(signed)
    return made


def masked(sites, words, counter=1, request="digest"):
    return [
        masker.mask(own, cohort=list(sites), counter=counter, request=request)
        for masker, own in zip(sites.values(), words, strict=True)
    ]


@pytest.mark.parametrize("count", [2, 3, 50])
def test_masks_cancel_exactly_and_only_over_the_whole_cohort(count):
    words = np.random.default_rng(0).integers(0, 99, (count, BLOCK_WORDS + 7), dtype=np.uint64)
    sent = np.array(masked(maskers(count), words))
    assert (sent.sum(axis=0) == words.sum(axis=0)).all()
    assert not (sent == words).any()
    assert not (sent[1:].sum(axis=0) == words[1:].sum(axis=0)).any()
    assert np.unpackbits(sent.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.002)


def test_no_two_sums_share_a_mask():
    sites, zeros = maskers(3), np.zeros((3, 64), np.uint64)
    assert not (masked(sites, zeros, 1)[0] == masked(sites, zeros, 2)[0]).any()
    with pytest.raises(Refusal) as refusal:
        masked(sites, zeros, 2)
    assert refusal.value.fault is Fault.ORDER


def test_sites_that_were_asked_differently_do_not_cancel():
    sites = maskers(3)
    sent = [
        masker.mask(np.zeros(64, np.uint64), cohort=list(sites), counter=1, request=request)
        for masker, request in zip(sites.values(), ["a", "a", "b"], strict=True)
    ]
    assert np.sum(sent, axis=0).all()


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=MAX_SITES))
def test_encoded_numbers_add_up(values):
    layout = {
        "count": Part((), Number.COUNT),
        "real": Part((1,)),
        "wide": Part((2,), Number.WIDE),
    }
    words = [
        encode(layout, {"count": int(v > 0), "real": [v], "wide": [v * 1e6, v * 1e-18]})
        for v in values
    ]
    totals, size = decode(layout, np.sum(words, axis=0)), np.abs(values).sum()
    assert totals["count"] == sum(v > 0 for v in values)
    assert totals["real"][0] == pytest.approx(sum(values), abs=1e-5 + size * 1e-14)
    assert totals["wide"][0] == pytest.approx(sum(values) * 1e6, abs=1e-12 + size * 1e-8)
    assert totals["wide"][1] == pytest.approx(sum(values) * 1e-18, abs=1e-13)


def test_the_largest_word_cannot_wrap_in_the_largest_federation():
    layout, largest = {"x": Part()}, 0.999 * LARGEST_WORD / Number.REAL.value
    total = np.sum([encode(layout, {"x": largest})] * MAX_SITES, axis=0)
    assert decode(layout, total)["x"] == pytest.approx(MAX_SITES * largest)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e10, -1e10])
def test_a_number_that_cannot_be_summed_is_refused(value):
    with pytest.raises(Refusal) as refusal:
        encode({"x": Part((2,))}, {"x": [0, value]})
    assert refusal.value.fault is Fault.NOT_FINITE


@pytest.mark.parametrize("fault", ["a changed word", "another request", "a missing site"])
def test_a_total_that_is_no_true_sum_is_refused(fault):
    layout, sites = {"x": Part((5,))}, maskers(3)
    words = encode(layout, {"x": np.arange(5)})
    sent = masked(sites, [words] * 3)
    assert decode(layout, np.sum(sent, axis=0))["x"].tolist() == [0, 3, 6, 9, 12]
    if fault == "a changed word":
        sent[0][2] ^= 1
    elif fault == "another request":
        sent[0] = masked(sites, [words] * 3, counter=2)[0]
    else:
        del sent[0]
    with pytest.raises(ValueError, match="check word"):
        decode(layout, np.sum(sent, axis=0))


@pytest.mark.parametrize("count", [-1, 10**9])
def test_an_impossible_count_is_refused(count):
    layout = {"patients": Part((), Number.COUNT)}
    with pytest.raises(ValueError, match="'patients' holds an impossible count"):
        decode(layout, encode(layout, {"patients": count}))


def test_two_sites_sum_only_if_both_allow_it():
    idle = member("c", holdings=(Holding.TEST,), smallest=1)
    assert cohort([member("a", smallest=2), member("b"), idle], Holding.TRAINING) == ()
    both = [member("b", smallest=2), member("a", smallest=2), idle]
    assert cohort(both, Holding.TRAINING) == ("a", "b")
