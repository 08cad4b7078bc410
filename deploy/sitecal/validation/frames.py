"""Tables that are given as DataFrames."""

import hashlib
from pathlib import Path

import pyarrow as pa

from sitecal.simulation.inputs import PathOrFrame, as_table
from sitecal_client.cases.cells import as_text
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import write_bytes


def kept(given: PathOrFrame, folder: Path, *, text: bool) -> Path:
    """A DataFrame is saved, so that the manifest can name it. As `text`, any column can be."""
    table = as_table(given)
    if isinstance(table, Path):
        return table.absolute()
    saved = (table.apply(as_text) if text else table).rename(columns=str)
    saved.attrs = table.attrs
    try:
        content = saved.to_parquet()
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise SitecalError(f"Cannot save a DataFrame ({error}). Mend that column.") from error
    path = folder / f"{hashlib.sha256(content).hexdigest()[:12]}.parquet"
    if not path.exists():
        write_bytes(path, content)
    return path
