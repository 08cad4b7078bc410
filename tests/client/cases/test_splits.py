import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.splits import assign_splits, buckets, keyed_uniform
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, UNLABELLED
from sitecal_shared.errors import SitecalError
from sitecal_shared.roles import Role, Split

KEY = b"test-key"


def ids(count):
    return tuple(f"P{number:03}" for number in range(count))


def assign(*groups, role=None):
    """Each group is a count, a label and a named split."""
    rows = [(label, split) for count, label, split in groups for _ in range(count)]
    cohort = Cohort(
        patients=ids(len(rows)),
        slides=(("S",),) * len(rows),
        labels=np.array([label for label, _ in rows], np.int64),
        label_names=("",) * len(rows),
        levels={},
        named_splits=tuple(split for _, split in rows),
        has_patient_ids=True,
    )
    return assign_splits(cohort, key=KEY, fewest_to_calibrate=9, role=role)


def test_reference_buckets():
    assert buckets(KEY, ["P001", "P002", "P006"]).tolist() == [6858, 3833, 9404]


def test_bucket_ranges():
    assignment, bucket = assign((60_000, 0, None)), buckets(KEY, ids(60_000))
    ranges = {Split.TRAIN: (0, 4999), Split.TUNE: (5000, 6499), Split.CALIBRATE: (6500, 9999)}
    for split, (lowest, highest) in ranges.items():
        held = bucket[assignment.rows(split)]
        assert (held.min(), held.max()) == (lowest, highest)


@given(st.integers(40, 100), st.integers(1, 100))
def test_growth_moves_nobody(before, more):
    grown = assign((before + more, 0, None))
    assert grown.splits[:before].tolist() == assign((before, 0, None)).splits.tolist()


@pytest.mark.parametrize(
    ("groups", "role", "splits"),
    [
        ([(40, 0, None)], "train", {"train", "tune", "calibrate"}),
        ([(39, 0, None), (5, 0, Split.TEST)], "calibrate", {"calibrate", "test"}),
        ([(39, 0, None), (5, OUT_OF_DOMAIN, None)], "calibrate", {"calibrate"}),
        ([(9, 0, None), (50, UNLABELLED, Split.TRAIN)], "calibrate", {"calibrate", "predict"}),
        ([(8, 0, None), (1, UNLABELLED, Split.TEST)], "predict", {"predict", "test"}),
        ([(1, 0, Split.TRAIN)], "train", {"train"}),
        ([(1, 0, Split.CALIBRATE)], "calibrate", {"calibrate"}),
        ([(50, 0, Split.CALIBRATE)], "calibrate", {"calibrate"}),
        ([(1, OUT_OF_DOMAIN, Split.TRAIN)], "predict", {"predict"}),
        ([], "predict", set()),
    ],
)
def test_default_roles(groups, role, splits):
    assignment = assign(*groups)
    assert (assignment.role, set(assignment.splits)) == (role, splits)


def test_out_of_domain_patients_calibrate_at_the_natural_rate_and_never_train():
    splits = assign((500, OUT_OF_DOMAIN, None), (40, 0, None)).splits[:500]
    expected = np.where(buckets(KEY, ids(500)) >= 6500, "calibrate", "predict")
    assert splits.tolist() == expected.tolist()


def test_a_chosen_role_overrides_the_count():
    assert set(assign((50, 0, None), role=Role.CALIBRATE).splits) == {"calibrate"}
    assert set(assign((50, 0, None), role=Role.PREDICT).splits) == {"predict"}
    assert assign((3, 0, None), role=Role.TRAIN).splits[1:].tolist() == ["calibrate", "train"]


@pytest.mark.parametrize(
    ("role", "split"),
    [(Role.CALIBRATE, Split.TRAIN), (Role.PREDICT, Split.CALIBRATE), (Role.TRAIN, Split.TEST)],
)
def test_a_role_that_contradicts_the_column_is_refused(role, split):
    with pytest.raises(SitecalError, match=f"role is {role}, but the split column"):
        assign((3, 0, split), role=role)


def test_keyed_noise_is_uniform_and_independent():
    patients = ids(5000)
    noise = keyed_uniform(KEY, patients, "aps")
    assert stats.kstest(noise, "uniform").pvalue > 0.001
    assert keyed_uniform(KEY, patients[7:8], "aps") == noise[7]
    for other in (
        buckets(KEY, patients),
        keyed_uniform(KEY, patients, "audit"),
        keyed_uniform(b"other", patients, "aps"),
    ):
        assert abs(np.corrcoef(noise, other)[0, 1]) < 0.05
