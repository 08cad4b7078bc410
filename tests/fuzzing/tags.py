"""TIFF files with one wrong tag or tile. Every other byte stays where it was."""

import io
import struct

import tifffile

_NUMBERS = 0, 1, 2, 3, 5, 6, 7, 16, 48, 255, 4096, 30_000, 65_535, 400_000, 2**31 - 1, 2**32 - 1
_RESOLUTIONS = b"0", b"-1", b"nan", b"inf", b"1e9", b"0,5", b"0.1", b".02", b"", b"\xff", b"|=|"
_MPP = b"MPP = "


def changed_tiff(content, pick):
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page = pick([tiff.pages[0], *tiff.pages]).aspage()
        tag = pick(list(page.tags))
        start = pick(page.dataoffsets)
    match pick(["value", "value", "value", "count", "type", "code", "tile", "tile", "mpp"]):
        case "value":
            size = min(struct.calcsize(tifffile.TIFF.DATA_FORMATS[tag.dtype]), 4)
            at = tag.valueoffset + size * pick(range(tag.valuebytecount // size))
            old = int.from_bytes(content[at : at + size], "little")
            new = (pick([*_NUMBERS, old - 1, old + 1, 2 * old]) % 256**size).to_bytes(
                size, "little"
            )
        case "count":
            at, new = tag.offset + 4, pick(_NUMBERS).to_bytes(4, "little")
        case "type":
            at, new = tag.offset + 2, bytes([pick(range(19))])
        case "code":  # it becomes another tag, such as Orientation or YCbCrSubsampling
            at, new = tag.offset, pick([266, 274, 317, 338, 339, 530, 32997]).to_bytes(2, "little")
        case "tile":
            at, new = start + pick(range(60)), bytes([pick([0, 1, 2, 16, 17, 34, 64, 194, 255])])
        case _:
            at, new = content.find(_MPP) + len(_MPP), pick(_RESOLUTIONS).ljust(3)
    return content[:at] + new + content[at + len(new) :]
