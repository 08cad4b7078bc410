"""A few seeded changes to each parser's input. `tests.bench.fuzz` makes many more."""

import h5py
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sitecal_client.bags.bag import BadBag
from sitecal_client.bags.hdf5 import open_hdf5
from sitecal_client.bags.tensors import open_tensor
from tests.client.bags.files import tiles, write_pt, write_trident
from tests.fuzzing.contents import drawing
from tests.fuzzing.parsers import PARSERS
from tests.fuzzing.tags import changed_tiff

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def parser(request, tmp_path_factory):
    return PARSERS[request.param](tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("parser", PARSERS, indirect=True)
@settings(max_examples=40)
@given(st.integers(0, 99), st.integers(0, 2**16), st.binary(max_size=4), st.integers(0, 9))
def test_changed_bytes_give_a_value_or_a_refusal(parser, which, at, new, kind):
    seeds, check = parser
    seed = seeds[which % len(seeds)]
    at %= len(seed)
    rest = {0: b"", 1: seed[at:]}.get(kind, seed[at + len(new) :])
    check(seed[:at] + new + rest)


@pytest.mark.parametrize("parser", ["slides", "images"], indirect=True)
@settings(max_examples=150)
@given(st.data())
def test_a_wrong_tag_gives_the_right_pixels_or_a_refusal(parser, data):
    (seeds, check), pick = parser, drawing(data)
    check(changed_tiff(pick([seed for seed in seeds if seed.startswith(b"II")]), pick))


def test_a_zeroed_heap_that_hdf5_would_read_for_ever_is_refused(tmp_path):
    content = (path := write_trident(tmp_path / "bag.h5", tiles())).read_bytes()
    at = content.index(b"uni_v1") + 8
    path.write_bytes(content[:at] + bytes(16) + content[at + 16 :])
    with pytest.raises(BadBag, match="attributes are damaged"):
        open_hdf5(path)


def test_an_attribute_that_h5py_cannot_read_does_not_matter(tmp_path):
    with h5py.File(path := write_trident(tmp_path / "bag.h5", tiles()), "a") as file:
        h5py.h5a.create(file.id, b"made", h5py.h5t.UNIX_D32LE, h5py.h5s.create(h5py.h5s.SCALAR))
    assert open_hdf5(path).recorded["encoder"] == "uni_v1"


@pytest.mark.parametrize(
    "tensor", [torch.zeros(1).expand(10**6, 8192), torch.empty(5, 8, device="meta")]
)
def test_a_tensor_that_is_only_declared_is_refused(tmp_path, tensor):
    with pytest.raises(BadBag, match="declares more values than it holds"):
        open_tensor(write_pt(tmp_path / "bag.pt", tensor))
