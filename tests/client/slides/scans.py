"""Small synthetic scans, and ways to damage them."""

from functools import cache

import tifffile

from sitecal.demo.slides import Tissue, paint, write_slide

SIZE_UM = 768, 640  # six tiles by five
OVAL = Tissue((20, 20, 750, 620))
EVERYWHERE = Tissue((-200, -200, 1000, 850))


@cache
def pixels(*tissues, mpp=0.5, seed=0):
    return paint(SIZE_UM, tissues, mpp, seed)


def scan(path, *tissues, mpp=0.5, seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_slide(path, pixels(*(tissues or [OVAL]), mpp=mpp, seed=seed), mpp=mpp, **options)


def corrupt(path, tiles, level=0):
    with tifffile.TiffFile(path) as tiff:
        offsets = tiff.pages[level].dataoffsets
    with path.open("r+b") as file:
        for tile in tiles:
            file.seek(offsets[tile])
            file.write(bytes(64))


def unscan(path, tiles):
    """As a scanner leaves the parts that it skipped."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tag = tiff.pages[0].tags["TileByteCounts"]
        tag.overwrite([0 if tile in tiles else size for tile, size in enumerate(tag.value)])
