"""The commands that turn slides into features: embed and encoders."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sitecal.cli.console import out as terminal
from sitecal.cli.console import progress_bar, say, warn

if TYPE_CHECKING:
    from sitecal_client.embedding.run import Embedded

_MOST_LISTED = 20


class Stain(StrEnum):
    none = "none"
    macenko = "macenko"
    reinhard = "reinhard"


def _machine(text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="This machine", **limits)


def embed(
    slides: Annotated[
        list[Path], typer.Argument(help="Slides or patches: files, folders, or a table of files.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the features. A run resumes in it.")],
    encoder: Annotated[
        str | None,
        typer.Option(
            help="From `sitecal encoders`, any timm model, or a folder of weights.",
            show_default="h-optimus-0",
        ),
    ] = None,
    mpp: Annotated[
        float | None, typer.Option(help="Microns per pixel, for slides that record none.")
    ] = None,
    tile_um: Annotated[
        float | None, typer.Option(help="A tile's side in microns.", show_default="the encoder's")
    ] = None,
    stain: Annotated[Stain, typer.Option(help="Stain normalisation.")] = Stain.none,
    keep_pen: Annotated[
        bool, typer.Option("--keep-pen", help="Keep what looks like ink, such as a blue stain.")
    ] = False,
    keep_blur: Annotated[bool, typer.Option("--keep-blur", help="Keep blurred tiles.")] = False,
    fp8: Annotated[
        bool, typer.Option("--fp8", help="Use 8-bit arithmetic, if it agrees with float32.")
    ] = False,
    weights: Annotated[Path | None, _machine("The encoder's folder, in place of the hub.")] = None,
    trust_publisher_code: Annotated[
        bool, _machine("Let an encoder run its publisher's Python.", "--trust-publisher-code")
    ] = False,
    device: Annotated[
        list[str] | None, _machine("cpu or cuda:N. Repeatable.", show_default="every GPU")
    ] = None,
    batch: Annotated[int | None, _machine("Tiles encoded at once.")] = None,
    threads: Annotated[int | None, _machine("Threads that read, for each device.")] = None,
    compile: Annotated[
        bool | None, _machine("Compile the encoder.", show_default="for long jobs on a GPU")
    ] = None,
) -> None:
    """Turn whole slides, or patches, into one file of features each."""
    from pydantic import ValidationError

    from sitecal_client.embedding.recipe import Recipe, Setup
    from sitecal_client.encoders.naming import name_and_weights
    from sitecal_shared.errors import SitecalError, explain

    name, weights = name_and_weights(Recipe().encoder if encoder is None else encoder, weights)
    try:
        recipe = Recipe(
            encoder=name,
            tile_um=tile_um,
            stain=stain.value,
            keep_pen=keep_pen,
            keep_blur=keep_blur,
            fp8=fp8,
        )
        setup = Setup(
            weights=weights,
            trust_publisher_code=trust_publisher_code,
            devices=tuple(device or ()),
            batch=batch,
            threads=threads,
            compile=compile,
            mpp=mpp,
        )
    except ValidationError as error:
        raise SitecalError(f"Correct these options:\n{explain(error)}") from error
    with progress_bar() as progress:
        from sitecal_client.embedding import run

        embedded = run.embed(slides, out, recipe, setup, progress)
    _print_outcomes(embedded)
    if not embedded.bags() and not embedded.tally()["busy elsewhere"]:
        raise SitecalError("No slide could be embedded, for the reasons above.")


def _print_outcomes(embedded: "Embedded") -> None:
    noted = [
        outcome
        for outcome in embedded.outcomes
        if outcome.reason and outcome.status not in ("ignored", "busy elsewhere")
    ]
    for outcome in sorted(noted, key=lambda outcome: outcome.has_bag)[:_MOST_LISTED]:
        warn(f"{outcome.slide} ({outcome.status}): {outcome.reason}")
    if len(noted) > _MOST_LISTED:
        warn(f"The summary has {len(noted) - _MOST_LISTED:,} more like these.")
    tiles = sum(outcome.counts.tiles for outcome in embedded.outcomes if outcome.counts)
    tally = ", ".join(f"{count:,} {status}" for status, count in embedded.tally().most_common())
    say(f"Slides: {tally}. Tiles: {tiles:,}.")
    say(f"Summary: {embedded.folder.summary}")


def encoders() -> None:
    """List the encoders that `embed` knows by name."""
    from rich.table import Table

    from sitecal_client.encoders.catalogue import CATALOGUE, DEFAULT_ENCODER

    table = Table(box=None, pad_edge=False)
    for title in ("Name", "Licence", "Gated", "Own code", "Weights", "Width", "Tile"):
        table.add_column(title, overflow="fold", no_wrap=title != "Licence")
    for entry in CATALOGUE.values():
        table.add_row(
            entry.name,
            entry.licence,
            "yes" if entry.gated else "no",
            "yes" if entry.publisher_code else "no",
            f"{entry.million_weights:,}M",
            str(entry.width),
            f"{entry.tile_um:g} µm",
        )
    terminal.print(table)
    tested = ", ".join(name for name, entry in CATALOGUE.items() if entry.tested_with_real_weights)
    say(
        f"\nThe default is {DEFAULT_ENCODER}. Any timm model works too, as in "
        "timm/resnet18.a1_in1k.\nOwn code: it runs only with --trust-publisher-code.\n"
        f"Of these, only {tested} has been tested with its real weights.\n"
        "Read a model's licence on its own page before relying on this list."
    )
