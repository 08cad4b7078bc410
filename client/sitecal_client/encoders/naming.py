"""What a user may give for an encoder: its name, or the folder of its weights."""

from os import PathLike
from pathlib import Path

from sitecal_client.bags.records import encoder_name


def name_and_weights(encoder: str | PathLike[str], weights: Path | None) -> tuple[str, Path | None]:
    """A folder of weights goes by its own name."""
    if weights is None and str(encoder) and (folder := Path(encoder).absolute()).is_dir():
        return encoder_name(folder.name), folder
    return str(encoder), weights and weights.absolute()
