"""A cohort's images, decoded once into one memory-mapped file of bytes."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from sitecal_client.bags.homes import Home
from sitecal_client.bags.source import FeatureSource
from sitecal_client.pixels import descriptor
from sitecal_client.slides.slide import BadSlide, Pixels
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.extraction import ExtractionRecord

_PIXELS, _INDEX = "pixels.u8", "index.npz"
_CHECKED_AT_ONCE = 2**24
_DECODED_AT_ONCE = 32

# One slide's tiles, a few at a time: tiles × height × width × channels, all of one shape. Red,
# green and blue come first. Raises `BadSlide`.
Decode = Callable[[str], Iterable[Pixels]]


@dataclass(frozen=True, eq=False)
class ImageStore:
    slides: tuple[str, ...]
    pixels: Pixels  # every byte, mapped read-only
    shapes: Ints  # for each slide: tiles, height, width and channels
    means: Floats  # slides × descriptor, over each slide's tiles
    mean_squares: Floats
    record: ExtractionRecord
    checksum: int

    @cached_property
    def offsets(self) -> Ints:
        """Slide i has the tiles from offsets[i] to offsets[i + 1]."""
        return np.cumsum(np.r_[0, self.shapes[:, 0]], dtype=np.int64)

    @property
    def tiles(self) -> Pixels:
        """Every slide's, where all have one shape."""
        return self.pixels.reshape(self.offsets[-1], *self.shapes[0, 1:])

    def bag(self, index: int) -> Pixels:
        return self.pixels[self._starts[index] : self._starts[index + 1]].reshape(
            self.shapes[index]
        )

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum(np.r_[0, self.shapes.prod(axis=1)], dtype=np.int64)


def pack_images(
    source: FeatureSource,
    slides: Sequence[str],
    folder: Path,
    *,
    decode: Decode,
    recipe: str,
    record: ExtractionRecord,
    small: bool,
) -> ImageStore:
    """Store these slides' pixels in `folder`, unless they are there already.

    `recipe` changes with whatever decides the pixels, apart from the source's fingerprints.
    `small` slides are decoded several at once, and held whole.
    """
    declared = {"images": recipe, "record": record.model_dump_json()}
    decoded = _decoded(slides, decode) if small else map(decode, slides)
    return Home(folder, source, slides, declared).filled(
        write=lambda draft: _write(slides, decoded, draft),
        load=lambda home: _load(home, slides, record),
        is_whole=lambda home, store: _checksum(home / _PIXELS) == store.checksum,
        room="three bytes for each pixel. Fewer tiles_per_slide take less",
    )


def _decoded(slides: Sequence[str], decode: Decode) -> Iterator[Iterable[Pixels]]:
    def later(result: Callable[[], list[Pixels]]) -> Iterator[Pixels]:
        yield from result()  # a fault is raised where its slide is written

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for first in range(0, len(slides), _DECODED_AT_ONCE):
            some = slides[first : first + _DECODED_AT_ONCE]
            futures = [pool.submit(lambda slide: list(decode(slide)), slide) for slide in some]
            yield from (later(future.result) for future in futures)


def _write(slides: Sequence[str], decoded: Iterable[Iterable[Pixels]], draft: Path) -> None:
    shapes = np.zeros((len(slides), 4), np.int64)
    moments = np.zeros((2, len(slides), len(descriptor.NAMES)))
    faults = {}
    with (draft / _PIXELS).open("wb") as file:
        for row, (slide, pieces) in enumerate(zip(slides, decoded, strict=True)):
            try:
                shapes[row], moments[:, row] = _append(pieces, file)
            except BadSlide as fault:  # the rest are read too, so that one error names them all
                faults[slide] = str(fault)
    if faults:
        raise _refusal(faults, len(slides))
    checksum = _checksum(draft / _PIXELS)
    np.savez(draft / _INDEX, shapes=shapes, moments=moments, checksum=checksum)


def _append(pieces: Iterable[Pixels], file: BinaryIO) -> tuple[tuple[int, ...], Floats]:
    count, shape, sums = 0, (0, 0, 0), np.zeros((2, len(descriptor.NAMES)))
    for piece in pieces:
        tiles = np.require(piece, requirements=["C", "W"])
        file.write(tiles.data)
        described = descriptor.describe(torch.from_numpy(tiles).permute(0, 3, 1, 2)[:, :3]).numpy()
        sums += described.sum(axis=0), (described**2).sum(axis=0)
        count, shape = count + len(tiles), tiles.shape[1:]
    if not count:
        raise BadSlide("no tile of it holds tissue in focus.")
    return (count, *shape), sums / count


def _refusal(faults: dict[str, str], slides: int) -> SitecalError:
    named: dict[str, list[str]] = {}
    for slide, fault in faults.items():
        named.setdefault(fault, []).append(slide)
    lines = "".join(f"  {listing(own, 20)}: {fault}\n" for fault, own in list(named.items())[:20])
    return SitecalError(
        f"{len(faults):,} of {slides:,} images cannot be used:\n{lines}"
        "Mend them, or remove them from the case table."
    )


def _load(home: Path, slides: Sequence[str], record: ExtractionRecord) -> ImageStore:
    with (home / _INDEX).open("rb") as file, np.load(file) as index:
        shapes, (means, squares), checksum = index["shapes"], index["moments"], index["checksum"]
    pixels = np.memmap(home / _PIXELS, np.uint8, "r", shape=(int(shapes.prod(axis=1).sum()),))
    return ImageStore(tuple(slides), pixels, shapes, means, squares, record, int(checksum))


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(_CHECKED_AT_ONCE):
            total = zlib.crc32(block, total)
    return total
