"""`sitecal site cases`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sitecal.cli import options
from sitecal.cli.console import say, warn
from sitecal.cli.site.common import counts, open_store, show_table

if TYPE_CHECKING:
    from sitecal_client.daily.cases import Case
    from sitecal_client.daily.store import Store


def cases(
    folder: options.SiteDir,
    out: Annotated[Path | None, typer.Option(help="Write every case to this CSV file.")] = None,
    decision: Annotated[
        Literal["report", "refer", "audit", "unprocessed"] | None,
        typer.Option(help="List only these."),
    ] = None,
    search: Annotated[
        str, typer.Option(help="The start of a patient's id or a slide's name.")
    ] = "",
    limit: Annotated[int, typer.Option(help="How many to list.", min=1, max=1000)] = 30,
) -> None:
    """List or export the watched patients' predictions, and what is unprocessed."""
    from sitecal_client.cases.export import write_csv
    from sitecal_client.daily.cases import EXPORT_HEADER, CaseQuery, cases_table, list_cases
    from sitecal_client.daily.status import workload
    from sitecal_client.release.predictions import require_replaceable
    from sitecal_shared.settings_file import validated

    if out and (decision or search):
        raise typer.BadParameter("it writes every case; filter the file", param_hint="--out")
    store = open_store(folder)
    if out:
        require_replaceable(out, store.folder, EXPORT_HEADER)
        write_csv(cases_table(store), out)
        say(f"Wrote {out}")
    else:
        given = {"decision": decision, "search": search, "limit": limit}
        page = list_cases(store, validated(CaseQuery, given, source="the options"))
        if page.cases:
            show_table(("Patient", "Decision", "Reason", "Set"), map(_row, page.cases))
        if page.cut_short:
            say("Too many match to search them all. Give more of the id, or use --out.")
        elif page.next:
            say(f"These are the latest {limit:,}. For all of them, use --out.")
        if decision in (None, "unprocessed") and not search:
            _show_unprocessed(store, limit)
    work = workload(store)
    say(f"Patients: {counts(work.cases)}. Unprocessed slides: {counts(work.unprocessed_slides)}.")
    if work.problem:
        warn(f"This may be out of date. The watcher's last pass failed: {work.problem}")


def _row(case: "Case") -> tuple[str, ...]:
    labels = "|".join(case.prediction.labels) if case.prediction else ""
    return case.patient, case.decision, case.reason, labels


def _show_unprocessed(store: "Store", limit: int) -> None:
    from sitecal_client.daily.cases import unprocessed_slides
    from sitecal_client.daily.tables import Cause

    for cause in Cause:
        for slide in unprocessed_slides(store, cause, limit=limit):
            whose = [f"slide {slide.name!r}"] if slide.name else []
            whose += [f"patient {slide.patient!r}"] if slide.patient else []
            say(f"{', '.join([cause, *whose])}: {slide.detail}")
