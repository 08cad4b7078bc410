"""The options that describe a table's columns, and a study on one machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sitecal.cli import options

if TYPE_CHECKING:
    from sitecal_client.cases.columns import Columns


def _for_slides(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="If --features is a folder of slides")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    patient_column: options.PatientColumn = None
    slide_column: options.SlideColumn = None
    label_column: options.LabelColumn = None
    group_column: options.GroupColumns = None

    def columns(self, *, split: str | None = None, site: str | None = None) -> "Columns":
        return options.named_columns(
            self.group_column,
            patient=self.patient_column,
            slide=self.slide_column,
            label=self.label_column,
            split=split,
            site=site,
        )


@dataclass(frozen=True, kw_only=True)
class StudyOptions(ColumnOptions):
    study: Annotated[
        Path | None,
        typer.Option(help="A study file (TOML). Without one, classes come from the table."),
    ] = None
    preset: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="One of `sitecal presets`. Repeatable."),
    ] = None
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change a setting, as in calibration.alpha=0.05."
        ),
    ] = None
    alpha: options.Alpha = None
    site_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that names each hospital.")
    ] = None
    seed: options.Seed = 0
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE=ROLE", help="Make a site train, calibrate or predict."),
    ] = None
    slides: options.Slides = None
    split_column: options.SplitColumn = None
    encoder: Annotated[
        str | None, _for_slides("A name from `sitecal encoders`, or a folder of weights.")
    ] = None
    weights: Annotated[Path | None, _for_slides("The named encoder's folder.")] = None
    mpp: Annotated[float | None, _for_slides("Microns per pixel, where none is recorded.")] = None
    trust_publisher_code: Annotated[
        bool, _for_slides("Let an encoder run its publisher's Python.", "--trust-publisher-code")
    ] = False

    def keywords(self) -> dict[str, Any]:
        """Those that `simulate` and `validate` both take."""
        from sitecal_shared.settings_file import parse_assignments

        alpha = {} if self.alpha is None else {"calibration.alpha": self.alpha}
        return {
            "study": self.study,
            "preset": self.preset or (),
            "settings": {**parse_assignments(self.settings or ()), **alpha},
            "seed": self.seed,
            "roles": options.pairs(self.role, option="--role", form="SITE=ROLE"),
            "slides": self.slides,
            "columns": self.columns(split=self.split_column, site=self.site_column),
            "encoder": self.encoder,
            "embedding": {
                "weights": self.weights,
                "mpp": self.mpp,
                "trust_publisher_code": self.trust_publisher_code,
            },
        }
