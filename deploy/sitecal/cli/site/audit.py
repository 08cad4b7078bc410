"""`sitecal site audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import say, warn
from sitecal.cli.site.common import open_store, show_table
from sitecal_shared.actor import actor
from sitecal_shared.errors import SitecalError, listing

if TYPE_CHECKING:
    from sitecal_client.daily.store import Store

LISTED = 30


def audit(
    folder: options.SiteDir,
    patient: Annotated[str | None, typer.Argument(help="Whose diagnosis to record.")] = None,
    diagnosis: Annotated[
        str | None, typer.Argument(help="A label of the study, 'other' or 'unobtainable'.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option(help="A table of patients and their diagnoses.")
    ] = None,
    consecutive: Annotated[
        bool, typer.Option("--consecutive", help="The table is an unbroken run of arrivals.")
    ] = False,
    correct: Annotated[
        bool, typer.Option("--correct", help="Replace diagnoses that were recorded before.")
    ] = False,
    by: Annotated[
        str | None, typer.Option(help="Who made the diagnoses.", show_default="your login")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write those awaiting a diagnosis to a new CSV file.")
    ] = None,
) -> None:
    """List the patients who await a diagnosis, record diagnoses, and see real coverage."""
    from sitecal_client.daily import diagnoses

    if (patient is None) != (diagnosis is None) or (patient is not None and table):
        raise typer.BadParameter("give a patient with their diagnosis, or --table")
    if consecutive and not table:
        raise typer.BadParameter("it goes with --table", param_hint="--consecutive")
    store = open_store(folder)
    if patient is not None and diagnosis is not None:
        who = by or actor()
        done = diagnoses.record_diagnosis(store, patient, diagnosis, actor=who, correcting=correct)
        say("Recorded." if done.new else "That was already recorded.")
    elif table:
        done = diagnoses.record_diagnoses(
            store,
            diagnoses.read_diagnoses(table, store.folder.settings().columns),
            actor=by or actor(),
            consecutive=consecutive,
            correcting=correct,
        )
        say(f"Recorded {done.new:,}; {done.unchanged:,} were already recorded.")
        left_out = {"are not in the audit": done.not_audited, "never arrived here": done.unknown}
        for why, names in left_out.items():
            if names:
                warn(f"{len(names):,} patient(s) {why}, and were left out: {listing(names, 3)}.")
    if out:
        _write_queue(store, out)
    elif patient is None and not table:
        _show_queue(store)
    show_figures(store)


def _write_queue(store: "Store", path: Path) -> None:
    import pandas as pd

    from sitecal_client.cases.export import write_csv
    from sitecal_client.daily.audit import audit_queue

    if path.exists():
        raise SitecalError(f"{path} exists, and may hold diagnoses. Give --out a new file's name.")
    rows = [(case.patient, "|".join(case.slides), "") for case in audit_queue(store, limit=None)]
    write_csv(pd.DataFrame(rows, columns=["patient", "slides", "diagnosis"]), path)
    say(f"Fill in the diagnoses in {path}, and give it to --table.")


def _show_queue(store: "Store") -> None:
    from sitecal_client.daily.audit import audit_queue

    if queue := audit_queue(store, limit=LISTED + 1):
        rows = ((case.patient, ", ".join(case.slides)) for case in queue[:LISTED])
        show_table(("Awaiting a diagnosis", "Slides"), rows)
    if len(queue) > LISTED:
        say(f"These are the oldest {LISTED}. For all of them, use --out.")


def show_figures(store: "Store") -> None:
    from sitecal_client.daily.audit import audit_figures
    from sitecal_client.release.certificate import rate_text

    releases = audit_figures(store)
    if not releases:
        say("Audit: no patient has been drawn yet.")
    for found in releases:
        say(
            f"Audit of release {found.release}: {found.diagnosed:,} diagnosed, "
            f"{found.pending:,} awaited, {found.unobtainable:,} unobtainable."
        )
        if found.changed:
            say(
                f"  {found.changed:,} changed after the prediction was shown, which can flatter it."
            )
        if not found.diagnosed:
            continue
        say(f"  The set held the diagnosis, under the guarantee: {rate_text(found.coverage)}")
        if found.unguaranteed_coverage:
            say(f"  The set held it, with no guarantee: {rate_text(found.unguaranteed_coverage)}")
        say(f"  A reported label was wrong: {rate_text(found.reported_error)}")
        for label, rate in found.reported_error_by_label.items():
            say(f"  A report of {label} was wrong: {rate_text(rate)}")
        if found.other_diagnoses:
            say(
                f"  {found.other_diagnoses:,} had none of the study's diagnoses, so no set held it."
            )
        if found.lowest_coverage is not None:
            say(
                "  These leave out the patients without a diagnosis. With them, coverage could be "
                f"as low as {found.lowest_coverage:.0%}, and the error of reported labels as high "
                f"as {found.highest_reported_error:.0%}."
            )
