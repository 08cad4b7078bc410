"""HDF5 keeps an attribute's text in a heap, and never returns from reading a zeroed one."""

import io
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py

from sitecal_client.bags.bag import BadBag

_SIGNATURE = b"GCOL\x01"
# Of a heap, and of each object in it: the object's number, and a size.
_HEADER = struct.Struct("<H6xQ")


def require_sound_heaps(path: Path, dataset: str) -> None:
    """Those behind the attributes of the file, and of this dataset if the file holds it."""
    with _Watched(path) as watched, h5py.File(watched) as file:
        here = isinstance(file.get(dataset, getlink=True), h5py.HardLink)
        for attributes in (file.attrs, *([file[dataset].attrs] if here else [])):
            for name in attributes:
                with suppress(OSError, TypeError):  # one that h5py cannot read may be of no use
                    attributes.get(name)


class _Watched(io.FileIO):
    """It walks each heap before the library is given it."""

    def readinto(self, buffer: Any, /) -> int:
        start = self.tell()
        header = self.read(_HEADER.size)
        if header.startswith(_SIGNATURE):
            at, end = start + _HEADER.size, start + int.from_bytes(header[8:], "little")
            while at + _HEADER.size <= end:
                self.seek(at)
                number, size = _HEADER.unpack(self.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
                # Number 0 is the free space, whose size includes its header.
                step = _HEADER.size + size + -size % 8 if number else size
                if not 0 < step <= end - at:
                    raise BadBag("a file whose attributes are damaged")
                at += step
        self.seek(start)
        return super().readinto(buffer)
