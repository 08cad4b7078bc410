"""The commands that run a whole study: simulate and demo."""

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import out as terminal
from sitecal.cli.console import progress_bar, say

if TYPE_CHECKING:
    from sitecal.simulation.run import Simulation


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
) -> None:
    """Run four synthetic hospitals as separate processes, over Flower and TLS on loopback."""
    say("Four synthetic hospitals train one model, and each calibrates it on its own patients.")
    with progress_bar() as progress:
        from sitecal.demo.hospitals import write_hospitals
        from sitecal.simulation import run
        from sitecal.simulation.output import require_unused

        folder = out or _unused("sitecal-demo")
        require_unused(folder)
        progress("Making synthetic slides", 0)
        cases, features = write_hospitals(folder / "synthetic-data", seed=seed)
        simulation = run.simulate(
            cases,
            features,
            folder / "study",
            settings={"name": "Synthetic demo"},
            seed=seed,
            processes=True,
            synthetic=True,
            progress=progress,
        )
    _show(simulation)


def _unused(name: str) -> Path:
    candidates = (Path(name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def _show(simulation: "Simulation") -> None:
    from sitecal_shared.report.terminal import summary_table

    terminal.print(summary_table(simulation.results))
    say(f"Report: {simulation.report}")
