"""The commands that need no model: calibrate and plan."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import out as terminal
from sitecal.cli.console import say
from sitecal.cli.groups import grouped
from sitecal.cli.inputs import ColumnOptions

if TYPE_CHECKING:
    import pandas as pd

    from sitecal.calibration.planning import Plan


@grouped
def calibrate(
    table: Annotated[
        Path, typer.Argument(help="A model's probabilities, in columns such as p_LUAD.")
    ],
    out: Annotated[
        Path, typer.Option(help="A new folder; with --using, a CSV file for the predictions.")
    ],
    names: ColumnOptions,
    cases: Annotated[
        Path | None,
        typer.Option(help="A case table with the patients, sites or groups that TABLE lacks."),
    ] = None,
    using: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Apply this folder's thresholds to the table's rows."),
    ] = None,
    site: Annotated[
        str | None, typer.Option(help="With --using: the site of rows that name none.")
    ] = None,
    alpha: options.Alpha = None,
    model: Annotated[str | None, typer.Option(help="Its name, for the certificate.")] = None,
    model_version: Annotated[str | None, typer.Option(help="Its version or checksum.")] = None,
    study: Annotated[Path | None, typer.Option(help="A study file (TOML).")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="As in calibration.guarantee=class."),
    ] = None,
    seed: options.Seed = 0,
    site_column: options.SiteColumn = None,
    split_column: options.SplitColumn = None,
    probability_column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS=COLUMN",
            help="A class's probabilities. Repeatable; of two classes, one is enough.",
            rich_help_panel=options.COLUMNS,
        ),
    ] = None,
) -> None:
    """Give each site thresholds, a certificate and a report for any model's probabilities."""
    from sitecal.calibration import run
    from sitecal_shared.settings_file import parse_assignments

    columns = names.columns(split=split_column, site=site_column)
    named = options.pairs(probability_column, option="--probability-column", form="CLASS=COLUMN")
    if using:
        if alpha is not None or study or settings or model or model_version or seed:
            raise typer.BadParameter(
                "its settings are fixed; to change them, calibrate again", param_hint="--using"
            )
        from sitecal_client.release.predictions import require_predictions_file

        require_predictions_file(out, kept=[table, using / "predictions.csv"])
        calibrated = run.Calibrated.load(using)
        _save(
            calibrated.predict(
                table, cases=cases, site=site, columns=columns, probability_columns=named
            ),
            out,
        )
        return
    if site:
        raise typer.BadParameter("it goes with --using; try --site-column", param_hint="--site")
    calibrated = run.calibrate(
        table,
        out,
        cases=cases,
        alpha=alpha,
        study=study,
        settings=parse_assignments(settings or ()),
        model=model,
        model_version=model_version,
        columns=columns,
        probability_columns=named,
        seed=seed,
    )
    from sitecal_shared.report.terminal import summary_table

    terminal.print(summary_table(calibrated.results))
    say(f"Report: {out / 'report.html'}")
    say(f"For new patients: sitecal calibrate NEW.csv --using {out} --out predictions.csv")


def _save(predictions: "pd.DataFrame", out: Path) -> None:
    from sitecal_client.cases.export import write_csv

    write_csv(predictions, out)
    reported = int((predictions["decision"] == "report").sum())
    say(f"{reported:,} reported and {len(predictions) - reported:,} referred: {out}")


def plan(
    alpha: Annotated[float, typer.Option(help="The share of misses allowed.")] = 0.1,
    mix: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=SHARE", help="Each class's share or count. Repeatable."),
    ] = None,
    confidence: Annotated[float, typer.Option(help="How likely each goal must be.")] = 0.9,
    tolerance: Annotated[
        float, typer.Option(help="How far below its target one calibration may fall.")
    ] = 0.03,
    gate: Annotated[bool, typer.Option(help="Allow for the domain check.")] = True,
    max_error: Annotated[
        float | None, typer.Option(help="Also plan for this bound on errors among reported cases.")
    ] = None,
    patients: Annotated[
        int | None, typer.Option(help="Also say what this many calibration patients give.")
    ] = None,
) -> None:
    """Say how many calibration patients a site needs."""
    from sitecal.calibration import planning

    parts = [part for text in mix or () for part in _listed(text)]
    amounts = options.pairs(parts, option="--mix", form="CLASS=SHARE")
    try:
        shares = {name: float(amount.removesuffix("%")) for name, amount in amounts.items()}
    except ValueError:
        raise typer.BadParameter("write each as in LUAD=0.6", param_hint="--mix") from None
    if len(amounts) < len(parts):
        raise typer.BadParameter("name each class once", param_hint="--mix")
    _show(
        planning.plan(
            alpha=alpha,
            mix=shares,
            confidence=confidence,
            tolerance=tolerance,
            gate=gate,
            max_error=max_error,
            patients=patients,
        )
    )


def _listed(text: str) -> list[str]:
    """`A=0.6,B=0.4` is two classes, but a name may hold a comma."""
    return text.split(",") if text.count("=") > 1 else [text]


def _show(found: "Plan") -> None:
    from rich import box
    from rich.table import Table

    from sitecal.calibration.chances import MOST_PATIENTS
    from sitecal_shared.report.wording import counted
    from sitecal_shared.roles import CALIBRATING_SHARE

    table = Table("Goal", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("Calibration\npatients", justify="right")
    table.add_column("Labelled, if\nit trains too", justify="right")
    for need in found.needs:
        if need.patients is None:
            table.add_row(need.goal, f"over {MOST_PATIENTS:,}", "")
        else:
            table.add_row(need.goal, f"{need.patients:,}", f"about {need.if_training:,}")
    terminal.print(table)
    say(f"\nA site that trains keeps {CALIBRATING_SHARE:.0%} of its patients to calibrate.")
    say("These numbers buy the guarantee. How many cases are referred depends on the model.")
    if outlook := found.outlook:
        say(f"\nWith {counted(outlook.patients, 'calibration patient')}:")
        if outlook.coverage is None:
            say("  There is no guarantee, and every case is referred.")
            return
        low, high = outlook.coverage
        say(f"  {100 * found.confidence:g}% of calibrations cover from {low:.1%} to {high:.1%}.")
        for name, chance in outlook.class_chances.items():
            likely = "over 99%" if chance > 0.99 else f"{chance:.0%}"
            say(f"  {name} is {likely} likely to get its own guarantee.")
