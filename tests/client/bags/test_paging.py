import os
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.bags import paging

ROWS = np.arange(3000, dtype=np.float16).reshape(1000, 3)


def taken(reader, chosen, width):
    out = np.empty((len(chosen), width), np.float16)
    reader.take(np.array(chosen, np.int64), out)
    return out


@given(st.lists(st.integers(0, 899)))
def test_rows_come_in_the_order_asked_for(chosen):
    np.testing.assert_array_equal(
        taken(paging.RowReader(ROWS[100:]), chosen, 3), ROWS[100:][chosen]
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is told of the rows")
def test_a_sample_of_a_store_on_disk_reads_little_else(tmp_path):
    path, shape = tmp_path / "tiles.f16", (24_000, 1024)
    with path.open("wb") as file:
        np.ones(shape, np.float16).tofile(file)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    reader = paging.RowReader(np.memmap(path, np.float16, "r", shape=shape))
    before = paging._blocks_read()
    for first in (12_000, 0):
        assert taken(reader, range(first, first + 12_000, 24), 1024).all()
    if not (read := 512 * (paging._blocks_read() - before)):
        pytest.skip("this file system keeps its files in memory")
    assert read < path.stat().st_size / 8
