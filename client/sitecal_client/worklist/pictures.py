"""A slide's attention as a picture, as its foremost tiles, and as objects for QuPath."""

import io
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from sitecal_client.bags.names import slide_key
from sitecal_client.embedding.bag_file import read_thumbnail, read_tiles
from sitecal_client.worklist.attention import Attention, NoMap
from sitecal_shared.charts.attention import AttentionChart, Backdrop, tile_colours
from sitecal_shared.errors import SitecalError

_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
_FOREIGN = "Another tool made these features, so"


def chart(attention: Attention) -> AttentionChart:
    backdrop = None
    if attention.record:
        with suppress(SitecalError):  # a copy that lacks its thumbnail still has a map
            backdrop = Backdrop(
                np.asarray(read_thumbnail(attention.file)), *attention.record.thumbnail_box
            )
    layout = attention.layout
    return AttentionChart(
        layout.corners, layout.side, attention.shares, attention.foremost, backdrop
    )


def foremost_tiles(attention: Attention) -> list[bytes]:
    """PNG files, at the scan's full resolution. Raises `NoMap`."""
    if not attention.record:
        raise NoMap(f"{_FOREIGN} sitecal does not know the slide, and cannot show its tissue.")
    try:
        tiles = read_tiles(attention.file, attention.foremost)
    except (SitecalError, OSError) as error:
        raise NoMap(
            "The slide is no longer where it was embedded, or has changed or cannot be read, so "
            "these tiles cannot be shown. Put it back to see them."
        ) from error
    files = [io.BytesIO() for _ in tiles]
    for tile, file in zip(tiles, files, strict=True):
        tile.save(file, "PNG", compress_level=1)
    return [file.getvalue() for file in files]


def geojson(attention: Attention) -> bytes:
    """In level-0 pixels, with y downwards. Raises `NoMap`."""
    if not attention.record:
        raise NoMap(f"{_FOREIGN} their coordinates may not be QuPath’s. Export the PNG.")
    # QuPath counts from the corner of the scanned area, which in MIRAX and Leica files is not 0.
    corners = attention.layout.corners - attention.record.thumbnail_box[:2]
    rings = (corners[:, None] + attention.layout.side * _SQUARE).astype(np.int64).tolist()
    shares = attention.shares
    ranks = np.argsort(np.argsort(-shares, kind="stable")) + 1
    columns = rings, (shares * len(shares)).tolist(), ranks.tolist(), tile_colours(shares).tolist()
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {
                "objectType": "tile",
                "color": colour,
                "measurements": {"Attention": multiple, "Attention rank": rank},
            },
        }
        for ring, multiple, rank, colour in zip(*columns, strict=True)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


@dataclass(frozen=True)
class Export:
    suffix: str
    media_type: str
    content: Callable[[Attention], bytes]

    @property
    def action(self) -> str:
        """For the access log."""
        return f"exported an attention map ({self.suffix})"

    def file_name(self, slide: str) -> str:
        """Any text may name a slide, so it is kept from naming a folder."""
        safe = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", slide_key(slide))
        return f"{safe[-200:]}.attention.{self.suffix}"


PNG = Export("png", "image/png", lambda attention: chart(attention).png())
GEOJSON = Export("geojson", "application/geo+json", geojson)
