"""PyTorch feature files, as CLAM writes them. No pickle is ever executed."""

import pickle
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from sitecal_client.bags.bag import BadBag, Bag, Block, bag_shape, row_ranges


def open_tensor(path: Path) -> Bag:
    tiles, width = bag_shape(tuple(_load(path).shape))
    return Bag(tiles, width, {}, partial(_read, path, tiles, width))


def _read(path: Path, tiles: int, width: int) -> Iterator[Block]:
    tensor = _load(path).detach()
    if bag_shape(tuple(tensor.shape)) != (tiles, width):
        raise BadBag("a file that changed while it was read")
    tensor = tensor.reshape(tiles, width)
    for rows in row_ranges(tiles, width):
        block = tensor[rows]
        # NumPy has no bfloat16.
        yield (block.float() if block.dtype == torch.bfloat16 else block).numpy()


def _load(path: Path) -> torch.Tensor:
    try:
        with path.open("rb") as file:
            mappable = zipfile.is_zipfile(file)
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=mappable)
    except PermissionError as error:
        raise BadBag("a file that this user may not read") from error
    except pickle.UnpicklingError as error:
        raise BadBag(
            "a .pt file that is not a plain tensor and is unsafe to open (from TRIDENT, use .h5)"
        ) from error
    except Exception as error:  # torch.load has no single error for damaged bytes
        raise BadBag("a file that is cut off or damaged") from error
    if isinstance(content, dict):
        content = content.get("features", content.get("feats"))
    if not (
        isinstance(content, torch.Tensor)
        and content.layout == torch.strided
        and content.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    ):
        raise BadBag("a .pt file with no floating-point tensor of features")
    if content.is_meta or content.nbytes > content.untyped_storage().nbytes():
        raise BadBag("a .pt file that declares more values than it holds")
    return content
