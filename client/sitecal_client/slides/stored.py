"""The fast path: a level's stored JPEG tiles, decoded without OpenSlide."""

import os

import numpy as np
import simplejpeg

from sitecal_client.slides.directory import PLAIN_VENDORS, TiledPage
from sitecal_client.slides.slide import BadSlide, Box, Pixels, Slide, Unreadable

_START = b"\xff\xd8"
# Aperio's RGB streams do not say that they are RGB. This Adobe marker says it for them.
_IS_RGB = bytes.fromhex("FFEE000E41646F626500640000000000")
# A row of larger tiles would hold too much memory.
_LARGEST_TILE = 1024
# Between a level's pixels OpenSlide interpolates. A wrong colour space errs by far more.
_INTERPOLATION_ERROR = 6


class StoredLevel:
    def __init__(self, slide: Slide, level: int, page: TiledPage) -> None:
        self._slide, self._level = slide, level
        self.width, self.height = slide.sizes[level]
        self.tile_width, self.tile_height = page.tile
        shape = -(-self.height // self.tile_height), -(-self.width // self.tile_width)
        self._offsets, self._lengths = page.offsets.reshape(shape), page.lengths.reshape(shape)
        self._header = _START + (_IS_RGB if page.is_rgb else b"") + page.jpeg_tables[2:-2]

    def read(self, box: Box) -> Pixels:
        """As `Slide.read`, for a box that starts at or after the level's origin."""
        width, height = self.tile_width, self.tile_height
        right, bottom = box.x + box.width, box.y + box.height
        columns = range(box.x // width, -(-right // width))
        rows = range(box.y // height, -(-bottom // height))
        whole = np.empty((len(rows), height, len(columns), width, 3), np.uint8)
        for at, row in enumerate(rows):
            tiles = self._decode(row, columns)
            whole[at, :, : len(tiles)] = tiles.swapaxes(0, 1)
        pixels = whole.reshape(len(rows) * height, -1, 3)[box.y % height :, box.x % width :]
        pixels = pixels[: box.height, : box.width]
        if bottom > self.height:
            pixels[max(self.height - box.y, 0) :] = self._slide.background
        if right > self.width:
            pixels[:, max(self.width - box.x, 0) :] = self._slide.background
        return pixels

    def agrees_with_openslide(self, boxes: list[Box]) -> bool:
        """Judged on one box: the first that both can read, best aligned with level 0 first."""
        scale = self._slide.downsamples[self._level]

        def misalignment(box: Box) -> float:
            return max(abs(round(at * scale) - at * scale) for at in (box.x, box.y))

        for box in sorted(boxes, key=misalignment):
            try:
                error = np.abs(self.read(box).astype(np.int16) - self._slide.read(self._level, box))
            except Unreadable:
                continue
            return bool(error.mean() <= (_INTERPOLATION_ERROR if misalignment(box) else 0))
        return False

    def _decode(self, row: int, columns: range) -> Pixels:
        """Those of the tiles that the level has."""
        place = np.s_[row : row + 1, columns.start : columns.stop]
        offsets, lengths = (part[place].ravel().tolist() for part in (self._offsets, self._lengths))
        tiles = np.empty((len(offsets), self.tile_height, self.tile_width, 3), np.uint8)
        streams = self._streams(offsets, lengths) if offsets else []
        for column, tile, stream in zip(columns, tiles, streams, strict=False):
            try:
                decoded = simplejpeg.decode_jpeg(self._header + stream[2:], buffer=tile)
            except ValueError:
                decoded = None
            if decoded is None or decoded.shape != tile.shape:
                # Absent or damaged: OpenSlide knows what each vendor means by that.
                width, height = self.tile_width, self.tile_height
                box = Box(column * width, row * height, width, height)
                tile[:] = self._slide.read(self._level, box)
        return tiles

    def _streams(self, offsets: list[int], lengths: list[int]) -> list[bytes]:
        longest = 8 * self.tile_width * self.tile_height  # no real tile's stream is longer
        lengths = [length if 0 < length <= longest else 0 for length in lengths]
        span = offsets[-1] + lengths[-1] - offsets[0]
        # Neighbours usually follow one another, and then the buffer fetches all in one read.
        buffering = span if 1 < span <= 2 * sum(lengths) else -1
        try:
            with self._slide.path.open("rb", buffering=buffering) as file:
                streams, end = [], os.fstat(file.fileno()).st_size
                for offset, length in zip(offsets, lengths, strict=True):
                    file.seek(min(offset, end))
                    streams.append(file.read(length))
        except OSError as error:
            raise BadSlide(f"it cannot be read ({error.strerror}). Check its disk.") from error
        return streams


def stored_level(slide: Slide, level: int, samples: list[Box]) -> StoredLevel | None:
    """None unless the level is plain JPEG tiles, and a sample decodes as OpenSlide shows it."""
    pages = [page for page in slide.pages if page.size == slide.sizes[level]]
    if slide.vendor not in PLAIN_VENDORS or len(pages) != 1:
        return None
    if not pages[0].is_plain_jpeg or max(pages[0].tile) > _LARGEST_TILE:
        return None
    stored = StoredLevel(slide, level, pages[0])
    return stored if stored.agrees_with_openslide(samples) else None
