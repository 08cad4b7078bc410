"""`sitecal backbone`: the commands for a model that reads pixels."""

from pathlib import Path
from typing import Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import say

app = typer.Typer(help="Pin, export or look into a model that reads pixels.", no_args_is_help=True)

Out = Annotated[Path, typer.Option(help="The folder for the files.")]
ReleaseName = Annotated[str | None, typer.Option(help="A release.", show_default="the current")]


@app.command()
def pin(name: Annotated[str, typer.Argument(help="As in resnet18.a1_in1k.")]) -> None:
    """Fetch pretrained weights unless they are here, and print their checksum for a study."""
    from sitecal_client.pixels import pinning

    say(f'sha256 = "{pinning.pin(name)}"')


@app.command()
def export(folder: options.SiteDir, out: Out, release: ReleaseName = None) -> None:
    """Write a site's trained backbone as an encoder for `sitecal embed`."""
    from sitecal_client.folder import SiteFolder
    from sitecal_client.pixels.export import embed_options, export_backbone
    from sitecal_client.release.release import load_release

    pipeline = load_release(SiteFolder(folder), release).pipeline
    export_backbone(pipeline, out)
    say(f"Wrote {out}. To embed with it, run:")
    say(f"sitecal embed SLIDES --out BAGS {embed_options(pipeline, out)}")
    if pipeline.extraction.space.tile_um is None:
        say("For PATCH_MICRONS, give the width in microns of the patches that trained it.")


@app.command()
def figures(
    folder: Annotated[
        Path,
        typer.Option("--dir", envvar="SITECAL_DIR", help="A site's folder, or a simulation's."),
    ],
    out: Out,
    release: ReleaseName = None,
) -> None:
    """Draw stain distributions and Grad-CAM and, for a simulation, a montage across sites."""
    from sitecal.simulation.pictures import simulated_sites, write_comparison
    from sitecal_client.folder import SiteFolder
    from sitecal_client.pixels.held import write_figures
    from sitecal_client.release.release import load_release

    if sites := simulated_sites(folder):
        written = write_comparison(sites, out, release)
    else:
        written = write_figures(SiteFolder(folder), load_release(SiteFolder(folder), release), out)
    for path in written:
        say(f"Wrote {path}")
    say("They show patients' tissue. Keep them as you would the slides.")
