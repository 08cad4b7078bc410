"""Our own feature file: its record, and the way back from it to the slide's pixels."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from sitecal_client.bags.bag import BadBag
from sitecal_client.bags.hdf5 import OWN_FORMAT, OWN_RECORD
from sitecal_client.bags.heaps import require_sound_heaps
from sitecal_client.slides.patches import read_patch
from sitecal_client.slides.slide import BadSlide, Box, Slide, Unreadable
from sitecal_shared.arrays import Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.extraction import ExtractionRecord
from sitecal_shared.record import Record
from sitecal_shared.storage.documents import Document

_FINGERPRINT_BYTES = 1 << 16


class Counts(Record):
    """Tiles embedded, and tiles left out for each reason but being glass."""

    tiles: int = 0
    pen: int = 0
    grey: int = 0
    blurred: int = 0
    lost: int = 0


class BagRecord(Document):
    version: int = OWN_FORMAT
    extraction: ExtractionRecord
    slide: Path  # where it was when it was embedded
    fingerprint: str
    mpp: float | None  # at level 0; None for a patch
    mpp_assumed: bool
    tile_level0: int  # a tile's side, in level-0 pixels
    thumbnail_box: Box  # the part of level 0 that the thumbnail shows
    counts: Counts
    note: str  # a warning about those counts, if they deserve one
    reader: str
    precision: str


def fingerprint(path: Path) -> str:
    """Of the file's size, start, middle and end: it survives copying, and costs three reads."""
    size = path.stat().st_size
    summary = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in (0, size // 2, max(0, size - _FINGERPRINT_BYTES)):
            file.seek(offset)
            summary.update(file.read(_FINGERPRINT_BYTES))
    return summary.hexdigest()


def read_record(bag: Path) -> BagRecord:
    with _opened(bag) as file:
        require_sound_heaps(bag, "features")
        record = BagRecord.model_validate_json(file.attrs[OWN_RECORD])
    if record.version > OWN_FORMAT:
        raise SitecalError(f"{bag} is from a newer sitecal. Upgrade this one.")
    return record


def read_coords(bag: Path) -> Ints:
    """Each tile's top left (x, y), in level-0 pixels, in the order of the features."""
    with _opened(bag) as file:
        return np.asarray(file["coords"], np.int64)


def read_thumbnail(bag: Path) -> Image.Image:
    """Without the mask. It is in the bag, so the slide is not needed, but a patch is."""
    record = read_record(bag)
    if record.mpp is None:
        return read_tiles(bag, [0])[0]
    with _opened(bag) as file:
        return Image.open(io.BytesIO(file["thumbnail"][:]), formats=["JPEG"]).convert("RGB")


def read_tiles(bag: Path, numbers: list[int]) -> list[Image.Image]:
    """At full resolution, and in their own colours."""
    record, corners = read_record(bag), read_coords(bag)[numbers].tolist()
    path, side = record.slide, record.tile_level0
    if not path.is_file() or fingerprint(path) != record.fingerprint:
        raise SitecalError(f"The slide that {bag} was made from is not at {path}. Put it back.")
    try:
        if record.mpp is None:
            return [Image.fromarray(read_patch(path)[0]) for _ in corners]
        opened = Slide(path)
        return [Image.fromarray(opened.read(0, Box(x, y, side, side))) for x, y in corners]
    except (BadSlide, Unreadable) as error:
        raise SitecalError(f"Cannot read {path}: {error}") from error


@contextmanager
def _opened(bag: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(bag, "r", locking="best-effort") as file:
            yield file
    except (BadBag, OSError, KeyError, ValueError) as error:
        raise SitecalError(f"{bag} is not a whole file from `sitecal embed`.") from error
