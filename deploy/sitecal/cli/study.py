"""The commands that run a whole study: simulate and demo."""

import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import out as terminal
from sitecal.cli.console import progress_bar, say
from sitecal.cli.groups import grouped
from sitecal.cli.inputs import StudyOptions

if TYPE_CHECKING:
    from sitecal.simulation.run import Simulation


@grouped
def simulate(
    cases: options.Cases,
    features: options.Features,
    out: Annotated[Path, typer.Option(help="A new folder for the report and the sites.")],
    inputs: StudyOptions,
    splits: Annotated[Path | None, typer.Option(help="One of CLAM's split files.")] = None,
    processes: Annotated[
        bool, typer.Option("--processes", help="Run each site as a process, over Flower and TLS.")
    ] = False,
) -> None:
    """Run a federated study on one machine, with a site for each hospital in the table."""
    keywords = inputs.keywords()
    with progress_bar() as progress:
        from sitecal.simulation import run

        simulation = run.simulate(
            cases, features, out, **keywords, splits=splits, processes=processes, progress=progress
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
    data_only: Annotated[
        bool,
        typer.Option("--data-only", help="Only write such slides, their tables and an encoder."),
    ] = False,
) -> None:
    """Run four synthetic hospitals as separate processes, over Flower and TLS on loopback."""
    if serve + slides + data_only > 1:
        raise typer.BadParameter("choose one of --serve, --slides and --data-only")
    folder = out or _unused("sitecal-demo")
    if data_only:
        _write_data(folder, seed)
        return
    say("Four synthetic hospitals train one model, and each calibrates it on its own patients.")
    if serve:
        _serve(folder, seed)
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


def _write_data(folder: Path, seed: int) -> None:
    with progress_bar() as progress:
        from sitecal.demo.scanned import hold_back_new_patients, write_random_encoder, write_scans
        from sitecal.simulation.output import require_unused

        require_unused(folder)
        progress("Making synthetic slides", 0)
        hold_back_new_patients(*write_scans(folder, seed=seed), seed=seed)
        write_random_encoder(folder, seed=seed)
    say(f"Wrote synthetic slides, their tables and an encoder with random weights to {folder}")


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
