"""A slide's maps as pictures, as its foremost tiles, and as objects for QuPath."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from sitecal_client.bags.names import slide_key
from sitecal_client.embedding.bag_file import read_thumbnail, read_tiles
from sitecal_client.worklist.attention import NoMap, Reading
from sitecal_shared.charts.attention import AttentionChart, tile_colours
from sitecal_shared.charts.tile_uncertainty import UncertaintyChart
from sitecal_shared.charts.tiles import Backdrop, TileCanvas
from sitecal_shared.errors import SitecalError

_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
_FOREIGN = "Another tool made these features, so"
_DROPPED = {"classification": {"name": "Dropped as ambiguous", "color": [128, 128, 128]}}


def attention_chart(reading: Reading) -> AttentionChart:
    """Raises `NoMap`."""
    if reading.shares is None and reading.kept.all():
        raise NoMap("This study’s model gives its tiles no attention weights.")
    return AttentionChart(_canvas(reading), reading.shares, reading.foremost)


def uncertainty_chart(reading: Reading) -> UncertaintyChart:
    """Raises `NoMap`."""
    if not reading.uncertainty:
        raise NoMap("This study’s model reads tiles only together, so none has an uncertainty.")
    return UncertaintyChart(_canvas(reading), reading.uncertainty, reading.classes)


def _canvas(reading: Reading) -> TileCanvas:
    backdrop = None
    if reading.record:
        with suppress(SitecalError):  # a copy that lacks its thumbnail still has a map
            pixels = np.asarray(read_thumbnail(reading.file))
            backdrop = Backdrop(pixels, *reading.record.thumbnail_box)
    return TileCanvas(reading.layout.corners, reading.layout.side, reading.kept, backdrop)


def foremost_tiles(reading: Reading) -> list[bytes]:
    """PNG files, at the scan's full resolution. Raises `NoMap`."""
    if not reading.record:
        raise NoMap(f"{_FOREIGN} sitecal does not know the slide, and cannot show its tissue.")
    try:
        tiles = read_tiles(reading.file, reading.foremost)
    except (SitecalError, OSError) as error:
        raise NoMap(
            "The slide is no longer where it was embedded, or has changed or cannot be read, so "
            "these tiles cannot be shown. Put it back to see them."
        ) from error
    files = [io.BytesIO() for _ in tiles]
    for tile, file in zip(tiles, files, strict=True):
        tile.save(file, "PNG", compress_level=1)
    return [file.getvalue() for file in files]


def geojson(reading: Reading) -> bytes:
    """In level-0 pixels, with y downwards. Raises `NoMap`."""
    if not reading.record:
        raise NoMap(f"{_FOREIGN} their coordinates may not be QuPath’s. Export the PNG.")
    # QuPath counts from the corner of the scanned area, which in MIRAX and Leica files is not 0.
    corners = reading.layout.corners - reading.record.thumbnail_box[:2]
    rings = (corners[:, None] + reading.layout.side * _SQUARE).astype(np.int64).tolist()
    of_kept = _properties(reading)
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"objectType": "tile", **(next(of_kept) if kept else _DROPPED)},
        }
        for ring, kept in zip(rings, reading.kept, strict=True)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def _properties(reading: Reading) -> Iterator[dict[str, object]]:
    """Of each kept tile."""
    columns = {f"{kind.title()} uncertainty": v.tolist() for kind, v in reading.uncertainty.items()}
    colours = []
    if (shares := reading.shares) is not None:
        ranks = np.argsort(np.argsort(-shares, kind="stable")) + 1
        columns |= {"Attention": (shares * len(shares)).tolist(), "Attention rank": ranks.tolist()}
        colours = tile_colours(shares).tolist()
    for tile in range(np.count_nonzero(reading.kept)):
        measurements = {name: values[tile] for name, values in columns.items()}
        yield {"measurements": measurements, **({"color": colours[tile]} if colours else {})}


@dataclass(frozen=True)
class Export:
    map: str
    suffix: str
    media_type: str
    content: Callable[[Reading], bytes]

    @property
    def action(self) -> str:
        """For the access log."""
        return f"exported an {self.map} map ({self.suffix})"

    def file_name(self, slide: str) -> str:
        """Any text may name a slide, so it is kept from naming a folder."""
        safe = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", slide_key(slide))
        return f"{safe[-200:]}.{self.map}.{self.suffix}"


ATTENTION = Export("attention", "png", "image/png", lambda read: attention_chart(read).png())
UNCERTAINTY = Export("uncertainty", "png", "image/png", lambda read: uncertainty_chart(read).png())
GEOJSON = Export("attention", "geojson", "application/geo+json", geojson)
