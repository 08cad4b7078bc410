"""The commands for validation studies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from sitecal.cli.console import progress_bar, say, warn
from sitecal.cli.groups import grouped
from sitecal.cli.inputs import StudyOptions


def _compared(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="What to compare", **more)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    repeats: Annotated[
        int | None, _compared("Patient splits and models.", show_default="5, or one for each fold")
    ] = None
    compare: Annotated[
        list[str] | None,
        _compared(
            "Any of federated, pooled, alone, hospital-only and left-out, with commas between.",
            metavar="WAYS",
            show_default="all",
        ),
    ] = None
    variants: Annotated[Path | None, _compared("A TOML file of named setting changes.")] = None
    not_hospital: Annotated[
        list[str] | None,
        _compared("A merged site: it trains, and has no figures of its own.", metavar="SITE"),
    ] = None
    splits: Annotated[
        list[Path] | None, _compared("One of CLAM's split files, or their folder. Repeatable.")
    ] = None
    fold_column: Annotated[
        str | None,
        _compared("A column of fold numbers, or columns of splits: 'fold_*'.", metavar="COLUMN"),
    ] = None
    outside_cases: Annotated[Path | None, _compared("A table of out-of-domain cases.")] = None
    outside_features: Annotated[Path | None, _compared("Their features.")] = None
    shuffle_labels: Annotated[
        bool, _compared("A negative control: AUROC should fall to chance.", "--shuffle-labels")
    ] = False


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        warn("Stopped. Finished runs are kept, and the same command goes on from them.")
        raise


@grouped
def validate(
    *,
    cases: Annotated[
        Path | None, typer.Option(help="The case table: CSV, TSV, Excel or Parquet.")
    ] = None,
    features: Annotated[
        Path | None,
        typer.Option(help="A folder of slides or of their features, or a table of slide vectors."),
    ] = None,
    out: Annotated[Path, typer.Option(help="A new folder, or this study's own, to go on.")],
    inputs: StudyOptions,
    comparison: Comparison,
    manifest: Annotated[
        Path | None, typer.Option(help="Run the study of this manifest.json again.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(help="Runs at once.", min=1, show_default="one for each GPU, or each core"),
    ] = None,
) -> None:
    """Repeat a study over many splits, compare ways of training it, and write a paper's tables."""
    if manifest and (inputs, comparison) != (StudyOptions(), Comparison()):
        raise typer.BadParameter(
            "it holds every setting, so add only --out, --cases, --features and --workers",
            param_hint="--manifest",
        )
    with _resumable(), progress_bar() as progress:
        from sitecal.validation import run

        if manifest:
            done = run.revalidate(
                manifest, out, cases=cases, features=features, workers=workers, progress=progress
            )
        elif cases and features:
            done = run.validate(
                cases,
                features,
                out,
                **inputs.keywords(),
                variants=comparison.variants,
                compare=comparison.compare or (),
                repeats=comparison.repeats,
                not_hospitals=comparison.not_hospital or (),
                shuffle_labels=comparison.shuffle_labels,
                splits=comparison.splits or (),
                fold_column=comparison.fold_column,
                outside_cases=comparison.outside_cases,
                outside_features=comparison.outside_features,
                workers=workers,
                progress=progress,
            )
        else:
            raise typer.BadParameter("give --cases and --features, or --manifest")
    say(done.summary)
    say(f"Report: {done.report}")


def presets() -> None:
    """List the presets, with their settings and how each departs from its paper."""
    from sitecal_shared.presets.library import changes_of, load_preset, preset_names

    for name in preset_names():
        preset = load_preset(name)
        say(f"{name}: {preset.about}")
        design = {f"design.{key}": value for key, value in preset.design.items()}
        if settings := changes_of(preset) | design:
            say("  Sets: " + ", ".join(f"{key}={value}" for key, value in settings.items()))
        if preset.variants:
            names = [preset.reference or "Default", *(one.name for one in preset.variants)]
            say("  Compares: " + "; ".join(names))
        for departure in preset.departures:
            say(f"  - {departure}")
        say("")
