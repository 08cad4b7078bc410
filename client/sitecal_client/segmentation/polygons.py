"""A mask as GeoJSON, in the image's pixels: x to the right and y down, from its top left corner."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from contourpy import FillType, contour_generator
from scipy import ndimage

from sitecal_shared.arrays import Flags, Floats


def feature_collection(mask: Flags, structure: str, properties: Mapping[str, object]) -> object:
    """QuPath reads the first two properties."""
    shared = {"objectType": "annotation", "classification": {"name": structure}, **properties}
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring.tolist() for ring in rings]},
            "properties": shared,
        }
        for rings in polygons(mask)
    ]
    return {"type": "FeatureCollection", "features": features}


def polygons(mask: Flags) -> Iterator[list[Floats]]:
    """Each one's outer ring, then its holes.

    Rings pass midway between pixels' centres. So they enclose exactly the mask's pixels and, unlike
    rings along the pixels' edges, never touch at a corner.
    """
    labels: Any = ndimage.label(mask, np.ones((3, 3)))[0]
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        own = np.pad(labels[rows, columns] == number, 1)
        contours: Any = contour_generator(z=own, fill_type=FillType.OuterOffset)
        corner = columns.start - 0.5, rows.start - 0.5
        for points, offsets in zip(*contours.filled(0.5, 2), strict=True):
            yield [_corners(points[first:last]) + corner for first, last in pairwise(offsets)]


def _corners(ring: Floats) -> Floats:
    """A closed ring, without the points that lie on a straight line."""
    leaving = np.diff(ring, axis=0)
    arriving = np.roll(leaving, 1, axis=0)
    kept = ring[:-1][arriving[:, 0] * leaving[:, 1] != arriving[:, 1] * leaving[:, 0]]
    return np.concatenate([kept, kept[:1]])
