"""Parquet tables, of which only the columns in use are ever unpacked."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from sitecal_client.cases.rows import require_size
from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_WIDTH


def column_names(path: Path) -> list[str]:
    """Without those that hold a DataFrame's index."""
    metadata = pq.read_metadata(path)
    require_size(path, rows=metadata.num_rows, columns=metadata.num_columns)
    schema = metadata.schema.to_arrow_schema()
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name not in index]


def read_columns(path: Path, names: Sequence[str]) -> pd.DataFrame:
    """With the stored index. Sizes come first, since a repeated value packs to almost nothing."""
    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chosen, texts = set(names), []
    for at in range(metadata.num_columns):
        column = metadata.schema.column(at)
        if column.max_repetition_level and column.path.partition(".")[0] in chosen:
            if sum(group.column(at).num_values for group in groups) > MAX_WIDTH * metadata.num_rows:
                raise SitecalError(
                    f"{path} has lists of over the limit of {MAX_WIDTH:,} numbers. Give one "
                    "vector for each slide, or a folder of feature files."
                )
        elif column.logical_type.type == "STRING" and column.path in chosen:
            texts.append(at)
    stored = sum(group.column(at).total_uncompressed_size for group in groups for at in texts)
    require_size(path, unpacked=stored)
    worded = [metadata.schema.column(at).path for at in texts]
    # Without partitioning, a folder called `site=A` cannot add a column.
    frame = pd.read_parquet(path, columns=list(names), partitioning=None, read_dictionary=worded)
    counts = [frame[name].value_counts(sort=False) for name in worded]
    spelt_out = sum(int((count * count.index.astype("str").str.len()).sum()) for count in counts)
    require_size(path, unpacked=spelt_out)
    return frame.astype(dict.fromkeys(worded, "str"))
