"""Writing tables that are safe to open in a spreadsheet."""

from pathlib import Path

import pandas as pd

from sitecal_shared.errors import SitecalError
from sitecal_shared.spreadsheet import inert, write_inert_csv
from sitecal_shared.storage.atomic import published


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    try:
        with published(path) as draft:
            write_inert_csv(frame, draft)
    except OSError as error:
        raise SitecalError(
            f"Cannot write {path} ({error.strerror}). Choose a file in a writable folder."
        ) from error


def as_written(cell: str) -> str:
    """A text cell of such a file, without the apostrophe that `write_csv` gave it."""
    return cell[1:] if inert(cell[1:]) == cell else cell
