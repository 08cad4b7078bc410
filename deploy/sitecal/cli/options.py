"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from sitecal_client.cases.columns import Columns

COLUMNS = "Columns, where the table's names are not recognised"


def _column(text: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=COLUMNS, show_default=False)


SiteDir = Annotated[Path, typer.Option("--dir", envvar="SITECAL_DIR", help="The site's folder.")]
CoordinatorDir = Annotated[
    Path, typer.Option("--dir", envvar="SITECAL_DIR", help="The coordinator's folder.")
]
Cases = Annotated[Path, typer.Option(help="The case table: CSV, TSV, Excel or Parquet.")]
Features = Annotated[
    Path,
    typer.Option(
        help="A folder of slides, patches, images with masks or features, or a table of slide "
        "vectors."
    ),
]
Slides = Annotated[
    Path | None,
    typer.Option(
        metavar="TABLE",
        help="A slide table, if the case table lists only patients. Slide files go in --features.",
    ),
]
Alpha = Annotated[
    float | None, typer.Option(help="The share of misses allowed.", show_default="0.1")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.", min=0)]
PatientColumn = Annotated[str | None, _column("Patient ids.")]
SlideColumn = Annotated[str | None, _column("Slide names.")]
LabelColumn = Annotated[str | None, _column("Diagnoses.")]
SiteColumn = Annotated[str | None, _column("Each patient's hospital.")]
SplitColumn = Annotated[str | None, _column("train, tune, calibrate or test.")]
GroupColumns = Annotated[
    list[str] | None, _column("A group's column, as in sex=gender. Repeatable.", "GROUP=COLUMN")
]


def pairs(given: Sequence[str] | None, *, option: str, form: str) -> dict[str, str]:
    split = [text.rpartition("=") for text in given or ()]
    if not all(name.strip() and value.strip() for name, _, value in split):
        raise typer.BadParameter(f"write each as {form}", param_hint=option)
    return {name.strip(): value.strip() for name, _, value in split}


def named_columns(groups: Sequence[str] | None, **columns: str | None) -> "Columns":
    from sitecal_client.cases.columns import Columns

    return Columns(groups=pairs(groups, option="--group-column", form="GROUP=COLUMN"), **columns)
