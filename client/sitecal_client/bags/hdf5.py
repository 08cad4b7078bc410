"""HDF5 feature files, as sitecal, CLAM, TRIDENT and STAMP write them."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sitecal_client.bags.bag import BadBag, Bag, Block, bag_shape, row_ranges
from sitecal_client.bags.heaps import require_sound_heaps

OWN_RECORD, OWN_FORMAT = "sitecal", 1  # the attribute that `sitecal embed` writes, and its version
_CUT_OFF = "a file that is cut off or damaged"
# Where the data lie in the file: (byte offset, byte count), in order.
Extents = list[tuple[int, int]]


def open_hdf5(path: Path) -> Bag:
    try:
        with h5py.File(path, "r", locking="best-effort") as file:
            name = next((name for name in ("features", "feats") if name in file), None)
            if name is None or not isinstance(dataset := file[name], h5py.Dataset):
                held = "tile coordinates but no features" if "coords" in file else "no features"
                raise BadBag(f"a file with {held} (no dataset 'features' or 'feats')")
            tiles, width = bag_shape(dataset.shape or ())
            if dataset.dtype.kind not in "fiu":
                raise BadBag(f"values of type {dataset.dtype}, not numbers")
            if extents := _extents(dataset, file):
                blocks = partial(_read_extents, path, extents, dataset.dtype, tiles, width)
            else:
                blocks = partial(_read_dataset, path, name, tiles, width, _cache_bytes(dataset))
            if file.attrs or dataset.attrs:
                require_sound_heaps(path, name)
            if OWN_RECORD in file.attrs:
                recorded = _own(file)
            else:
                recorded = _stamp(file, path) if name == "feats" else _trident(file, path)
            return Bag(tiles, width, recorded, blocks)
    except PermissionError as error:
        raise BadBag("a file that this user may not read") from error
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        raise BadBag(_CUT_OFF) from error


def _extents(dataset: h5py.Dataset, file: h5py.File) -> Extents:
    """Empty unless the rows are stored as plain bytes.

    h5py reads under one lock; plain bytes can be read by many threads at once.
    """
    size = dataset.size * dataset.dtype.itemsize
    elsewhere = dataset.is_virtual or dataset.external or dataset.file.filename != file.filename
    if (
        elsewhere
        or file.userblock_size
        or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype)
    ):
        return []
    if dataset.chunks is None:
        if dataset.id.get_storage_size() < size:
            raise BadBag("features that were never written")
        offset = dataset.id.get_offset()
        return [] if offset is None else [(offset, size)]
    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    if len(chunks) < np.prod(np.ceil(np.divide(dataset.shape, dataset.chunks))):
        raise BadBag("features that were only partly written")
    if dataset.chunks[1:] != dataset.shape[1:] or dataset.id.get_create_plist().get_nfilters():
        return []
    # CLAM and TRIDENT write a chunk for each row, and most follow one another.
    chunks.sort()
    starts, step = np.array([chunk.byte_offset for chunk in chunks]), chunks[0].size
    runs = np.split(starts, np.flatnonzero(np.diff(starts) != step) + 1)
    return [(int(run[0]), len(run) * step) for run in runs]


def _read_extents(
    path: Path, extents: Extents, dtype: np.dtype[Any], tiles: int, width: int
) -> Iterator[Block]:
    ahead, left = iter(extents), 0
    try:
        with path.open("rb") as file:
            for rows in row_ranges(tiles, width):
                block = np.empty((rows.stop - rows.start, width), dtype)
                unfilled = block.reshape(-1).view(np.uint8).data
                while unfilled:
                    if not left:
                        offset, left = next(ahead)
                        file.seek(offset)
                    if not (count := file.readinto(unfilled[:left])):
                        raise BadBag(_CUT_OFF)
                    unfilled, left = unfilled[count:], left - count
                yield block
    except OSError as error:
        raise BadBag(_CUT_OFF) from error


def _cache_bytes(dataset: h5py.Dataset) -> int:
    """Room for a row of compressed chunks, or each would be unpacked once for every block."""
    if dataset.chunks is None:
        return 0
    across = -(-dataset.shape[-1] // dataset.chunks[-1])
    return int(across * np.prod(dataset.chunks) * dataset.dtype.itemsize)


def _read_dataset(path: Path, name: str, tiles: int, width: int, cache: int) -> Iterator[Block]:
    try:
        with h5py.File(path, "r", locking="best-effort", rdcc_nbytes=max(cache, 64 << 20)) as file:
            dataset = file[name]
            for rows in row_ranges(tiles, width):
                yield (dataset[...] if tiles == 1 else dataset[..., rows, :]).reshape(-1, width)
    except (OSError, KeyError, RuntimeError) as error:
        raise BadBag(_CUT_OFF) from error


def _own(file: h5py.File) -> dict[str, object]:
    record = json.loads(file.attrs[OWN_RECORD])
    if record["version"] > OWN_FORMAT:
        raise BadBag("a file from a newer sitecal")
    parts = dict(record["extraction"])
    parts.update(parts.pop("space"))
    return {part: value for part, value in parts.items() if value is not None and part != "width"}


def _trident(file: h5py.File, path: Path) -> dict[str, object]:
    """CLAM's files share TRIDENT's layout, and record nothing."""
    encoder = _text(file["features"].attrs.get("encoder"))
    tiling = file["coords"].attrs if "coords" in file else {}
    if not tiling.get("target_magnification") or "patch_size" not in tiling:
        return {"encoder": encoder}
    kind, _, named = path.parent.name.partition("features_")
    return {
        "tool": "trident",
        # Slide-level files name their encoder only in their folder.
        "encoder": encoder or (named if named and kind in ("", "slide_") else None),
        "tile_um": float(tiling["patch_size"]) * 10 / float(tiling["target_magnification"]),
    }


def _stamp(file: h5py.File, path: Path) -> dict[str, object]:
    attributes = file.attrs
    encoder = _text(attributes.get("encoder", attributes.get("extractor")))
    if encoder is None:
        return {}
    microns = attributes.get("tile_size_um", attributes.get("tile_size"))
    recorded: dict[str, object] = {"tool": "stamp", "encoder": encoder, "tile_um": microns}
    notes = path.with_name("info.json")
    if encoder.startswith("STAMP-extract") and notes.is_file():
        try:
            noted = dict(json.loads(notes.read_bytes()))
        except (ValueError, TypeError) as error:
            raise BadBag("a damaged info.json beside it") from error
        recorded["tile_um"] = noted.get("microns")
        if "normalized" in noted:
            recorded["stain_normalisation"] = "macenko" if noted["normalized"] else "none"
    return recorded


def _text(value: object) -> str | None:
    text = value.decode() if isinstance(value, bytes) else str(value)
    return None if text in ("None", "") else text
