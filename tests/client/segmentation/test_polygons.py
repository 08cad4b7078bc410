import json

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sitecal_client.segmentation.polygons import feature_collection


def shapes(mask):
    written = json.loads(json.dumps(feature_collection(mask, "gland", {})))
    return [shapely.geometry.shape(feature["geometry"]) for feature in written["features"]]


@given(arrays(np.bool_, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=st.nothing()))
def test_polygons_are_valid_and_rasterise_back_to_the_mask(mask):
    found = shapes(mask)
    whole = shapely.MultiPolygon(found)
    rows, columns = np.indices(mask.shape) + 0.5
    assert whole.is_valid
    assert np.array_equal(shapely.contains_xy(whole, columns, rows), mask)
    assert all(one.exterior.is_ccw and not any(r.is_ccw for r in one.interiors) for one in found)


def test_a_lumen_is_a_hole_and_what_lies_in_it_a_polygon_of_its_own():
    mask = np.zeros((20, 30), bool)
    mask[0:12, 10:30], mask[3:9, 13:20], mask[5:7, 15:17] = True, False, True
    gland, island = shapes(mask)
    assert (gland.bounds, len(gland.interiors)) == ((10, 0, 30, 12), 1)
    assert len(gland.exterior.coords) == 9
    assert (island.bounds, len(island.interiors)) == ((15, 5, 17, 7), 0)
