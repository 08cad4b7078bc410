import numpy as np
import pandas as pd
import pytest

from sitecal_client.bags.features import open_features
from sitecal_client.bags.store import pack
from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_WIDTH

VECTORS = [[0.5, -1.25], [3.0, 0.125]]


def packed(root, source):
    if isinstance(source, str):
        (root / "features.csv").write_text(source)
        source = root / "features.csv"
    return pack(open_features(source), ["007", "7.svs"], root / "out").tiles.tolist()


@pytest.mark.parametrize(
    "source",
    [
        "slide_id,f0,f1\n7,3,0.125\n007,0.5,-1.25\nunused,,n/a\n",
        "Features\nSlide;feat_10;label;feat_9\n007;-1,25;1;0,5\n7;0,125;0;3\n",
        ",0,1\n007,5e-1,-1.25\n7,3,.125\n7,3,.125\n",
        pd.DataFrame(VECTORS, index=["007", "7"]),
        pd.DataFrame({"slide": ["007", "7"], "embedding": VECTORS}),
    ],
)
def test_ways_to_save_one_vector_for_each_slide(tmp_path, source):
    assert packed(tmp_path, source) == VECTORS


def test_a_changed_table_is_packed_again(tmp_path):
    packed(tmp_path, "slide,f0,f1\n007,1,2\n7,3,4\n")
    assert packed(tmp_path, "slide,f0,f1\n007,1,2\n7,3,5\n") == [[1, 2], [3, 5]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("slide,f0,f1\n007,1,\n7,1,2\n", "NaN or infinite values: '007'"),
        ("slide,f0,f1\n007,1,2\n7,1,(2)\n", r"row 3: '\(2\)' is not a number"),
        ("slide,f0,f1\n007,1,2\n007,1,3\n", "'007' has 2 rows"),
        ("slide,f0,f1,g0,g1\n007,1,2,3,4\n", "several series"),
        ("slide,label,age\n007,1,2\n", "feature columns"),
        (",sample,f0,f1\n7,S1,1,2\n", "slide column"),
        (pd.DataFrame({"slide": ["007", "7"], "features": [[1], [1, 2]]}), "one length"),
    ],
)
def test_refusals(tmp_path, source, cause):
    with pytest.raises(SitecalError, match=cause):
        packed(tmp_path, source)


def test_width_limit_from_both_sides(tmp_path):
    table = pd.DataFrame(np.ones((2, MAX_WIDTH + 1)), index=["007", "7"])
    assert len(packed(tmp_path, table.iloc[:, 1:])[0]) == MAX_WIDTH
    with pytest.raises(SitecalError, match="8,193 features"):
        packed(tmp_path, table)
