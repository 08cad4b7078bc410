"""The commands that run a whole study: simulate and demo."""

import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sitecal.cli import options
from sitecal.cli.console import out as terminal
from sitecal.cli.console import progress_bar, say

if TYPE_CHECKING:
    from sitecal.simulation.run import Simulation


def _for_slides(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="If --features is a folder of slides")


def simulate(
    cases: options.Cases,
    features: options.Features,
    out: Annotated[Path, typer.Option(help="A new folder for the report and the sites.")],
    study: Annotated[
        Path | None,
        typer.Option(help="A study file (TOML). Without one, classes come from the table."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change a setting, as in calibration.alpha=0.05."
        ),
    ] = None,
    site_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that names each hospital.")
    ] = None,
    seed: options.Seed = 0,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE=ROLE", help="Make a site train, calibrate or predict."),
    ] = None,
    processes: Annotated[
        bool, typer.Option("--processes", help="Run each site as a process, over Flower and TLS.")
    ] = False,
    encoder: Annotated[
        str | None, _for_slides("A name from `sitecal encoders`, or a folder of weights.")
    ] = None,
    weights: Annotated[Path | None, _for_slides("The named encoder's folder.")] = None,
    mpp: Annotated[float | None, _for_slides("Microns per pixel, where none is recorded.")] = None,
    trust_publisher_code: Annotated[
        bool, _for_slides("Let an encoder run its publisher's Python.", "--trust-publisher-code")
    ] = False,
    slides: options.Slides = None,
    patient_column: options.PatientColumn = None,
    slide_column: options.SlideColumn = None,
    label_column: options.LabelColumn = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumns = None,
) -> None:
    """Run a federated study on one machine, with a site for each hospital in the table."""
    roles = options.pairs(role, option="--role", form="SITE=ROLE")
    with progress_bar() as progress:
        from sitecal.simulation import run
        from sitecal_shared.settings_file import parse_assignments

        simulation = run.simulate(
            cases,
            features,
            out,
            study=study,
            settings=parse_assignments(settings or ()),
            site_column=site_column,
            seed=seed,
            roles=roles,
            processes=processes,
            encoder=encoder,
            embedding={
                "weights": weights,
                "mpp": mpp,
                "trust_publisher_code": trust_publisher_code,
            },
            slides=slides,
            columns=options.named_columns(
                group_column,
                patient=patient_column,
                slide=slide_column,
                label=label_column,
                split=split_column,
            ),
            progress=progress,
        )
    _show(simulation)


def demo(
    out: Annotated[
        Path | None, typer.Option(help="A new folder.", show_default="sitecal-demo")
    ] = None,
    seed: options.Seed = 0,
    serve: Annotated[
        bool,
        typer.Option("--serve", help="Leave the dashboard and the worklists open until Ctrl-C."),
    ] = False,
    slides: Annotated[
        bool, typer.Option("--slides", help="Start from synthetic slide files, and embed them.")
    ] = False,
) -> None:
    """Run four synthetic hospitals as separate processes, over Flower and TLS on loopback."""
    if serve and slides:
        raise typer.BadParameter("choose it or --slides, not both", param_hint="--serve")
    say("Four synthetic hospitals train one model, and each calibrates it on its own patients.")
    if serve:
        _serve(out or _unused("sitecal-demo"), seed)
        return
    if slides:
        say(
            "So that nothing is downloaded, the encoder is a tiny one with seeded random weights. "
            "It can tell these coarse synthetic lesions apart, and is of no use on real slides."
        )
    with progress_bar() as progress:
        from sitecal.demo.hospitals import write_hospitals
        from sitecal.simulation import run
        from sitecal.simulation.output import require_unused

        folder = out or _unused("sitecal-demo")
        require_unused(folder)
        progress("Making synthetic slides", 0)
        data, encoder = folder / "synthetic-data", None
        if slides:
            from sitecal.demo.scanned import write_random_encoder, write_scans

            cases, features = write_scans(data, seed=seed)
            encoder = write_random_encoder(data, seed=seed)
        else:
            cases, features = write_hospitals(data, seed=seed)
        simulation = run.simulate(
            cases,
            features,
            folder / "study",
            settings={"name": "Synthetic demo"},
            seed=seed,
            processes=True,
            encoder=encoder,
            synthetic=True,
            progress=progress,
        )
    _show(simulation)


def _serve(folder: Path, seed: int) -> None:
    with ExitStack() as stack:
        with progress_bar() as progress:
            from sitecal.demo.serve import served_demo

            served = stack.enter_context(served_demo(folder, seed=seed, progress=progress))
        with suppress(KeyboardInterrupt):
            say("\nThe study has finished, and each hospital has predicted its new patients.\n")
            pages = {f"Worklist of {name}": url for name, url in served.worklists.items()}
            for page, url in {"Coordinator's dashboard": served.dashboard, **pages}.items():
                say(f"  {page:36}{url}")
            say(f"\nLog in to each as {served.account}, with the password {served.password}")
            say(f"To try a study of your own, change and submit {served.study_file}")
            say("Press Ctrl-C to stop.")
            while True:
                time.sleep(3600)
    say(f"Stopped. The coordinator's and the hospitals' folders are in {folder}")


def _unused(name: str) -> Path:
    candidates = (Path(name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def _show(simulation: "Simulation") -> None:
    from sitecal_shared.report.terminal import summary_table

    terminal.print(summary_table(simulation.results))
    say(f"Report: {simulation.report}")
