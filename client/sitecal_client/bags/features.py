"""Opening a cohort's features."""

from pathlib import Path
from typing import TYPE_CHECKING

from sitecal_client.bags.folder import FEATURE_SUFFIXES, FeatureFolder
from sitecal_client.bags.source import FeatureSource, Match
from sitecal_shared.errors import SitecalError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["FeatureSource", "Match", "open_features"]


def open_features(source: "Path | pd.DataFrame") -> FeatureSource:
    """A folder with a file for each slide, or a table with a vector for each slide."""
    if isinstance(source, Path):
        if source.is_dir():
            return FeatureFolder(source)
        if not source.exists():
            raise SitecalError(f"{source} does not exist. Give a feature folder or table.")
        if source.suffix.lower() in FEATURE_SUFFIXES:
            raise SitecalError(f"{source} is one slide's features. Give the folder that holds it.")
    from sitecal_client.bags.vectors import VectorTable  # a folder needs no pandas

    return VectorTable(source)
