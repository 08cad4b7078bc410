"""A pretrained checkpoint: the site brings the file, and the study names its checksum."""

import hashlib
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import Tensor

from sitecal_shared.errors import SitecalError

FOLDER_VARIABLE = "SITECAL_SLIDE_ENCODER"
FILES = ("slide_encoder.safetensors", "slide_encoder.pth")


def pretrained_state(sha256: str) -> Mapping[str, Tensor]:
    """Float32 tensors, shared between callers, who must not write to them."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        raise SitecalError(
            f"This study fine-tunes a slide encoder. Set {FOLDER_VARIABLE} to the folder that "
            f"holds its checkpoint, {' or '.join(FILES)}."
        )
    paths = tuple(Path(folder).expanduser() / name for name in FILES)
    cure = f"Set {FOLDER_VARIABLE} to the folder that holds that checkpoint."
    return pinned_state(paths, sha256.lower(), "slide encoder", cure)


@lru_cache(maxsize=1)
def pinned_state(
    paths: tuple[Path, ...], sha256: str, what: str, cure: str
) -> Mapping[str, Tensor]:
    """From whichever of these files has that checksum."""
    from sitecal_client.encoders.weights import read_state  # The hub's client is slow to import.

    path = _find(paths, sha256, what, cure)
    try:
        saved = read_state(path)
        state: Any = saved.get("model", saved)
        return {name: tensor.float() for name, tensor in state.items()}
    except Exception as error:  # torch and safetensors each have several for a bad file
        raise SitecalError(
            f"{path} is not a checkpoint of plain tensors, so it was not loaded. "
            f"Ask the coordinator for a study that names the {what}'s own file."
        ) from error


def _find(paths: tuple[Path, ...], sha256: str, what: str, cure: str) -> Path:
    others = []
    for path in paths:
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise SitecalError(f"Cannot read {path} ({error.strerror}). Allow it.") from error
        if digest == sha256:
            return path
        others.append(f"{path} has the SHA-256 {digest}")
    names = " or ".join(dict.fromkeys(path.name for path in paths)) or "checkpoint"
    found = "; ".join(others) or f"{paths[0].parent if paths else 'This machine'} holds no {names}"
    raise SitecalError(f"{found}, and the study's {what} is {sha256}. {cure}")
