"""The public patches that the benchmarks of the tile model read."""

import os
import tomllib
import zipfile
from pathlib import Path

import pandas as pd


def unpacked(name, into):
    """The set's table, with a `slide` column, and the folder of its patches."""
    if not (root := os.environ.get("SITECAL_TEST_DATA")):
        raise SystemExit("Set SITECAL_TEST_DATA to the folder that holds pcam and mitosis.")
    with zipfile.ZipFile(Path(root) / name / "patches.zip") as archive:
        archive.extractall(into / name)
    table = pd.read_csv(Path(root) / name / "labels.csv", dtype=str)
    return table.rename(columns={"file": "slide"}), into / name


def changes(pairs):
    """From KEY=VALUE, with the value in TOML."""
    split = (pair.partition("=") for pair in pairs)
    return {key: tomllib.loads(f"value = {value}")["value"] for key, _, value in split}
