"""`sitecal site adaptation`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import progress_bar, say
from sitecal.cli.site.common import open_store, show_table
from sitecal.cli.site.releases import show_referrals
from sitecal_shared.errors import SitecalError

if TYPE_CHECKING:
    from sitecal_client.daily.store import Store


def adaptation(
    folder: options.SiteDir,
    umap: Annotated[
        Path | None,
        typer.Option(help="Draw patients before and after adapting, to a new .svg or .pdf file."),
    ] = None,
) -> None:
    """Show referrals, accuracy and entropy as patients arrived, and the effect of style."""
    store = open_store(folder)
    if umap:
        _draw(store, umap)
        return
    from sitecal_client.daily.adaptation_figures import stream_points, variance_here
    from sitecal_client.daily.releases import release_summary
    from sitecal_client.daily.status import standing
    from sitecal_client.release.certificate import rate_text
    from sitecal_shared.report.wording import ADAPTATIONS

    release, now = release_summary(store), standing(store)
    outcome = release.issue.adaptation
    say(f"Adaptation in release {release.name}: {ADAPTATIONS[outcome.verdict]}. {outcome.reason}")
    show_referrals(release)
    if now and now.last_try:
        say(f"The last try to adapt: {now.last_try}")
    if points := stream_points(store):
        rows = (
            (f"{p.arrival:,}", f"{p.entropy:.3f}", rate_text(p.referred), rate_text(p.accuracy))
            for p in points
        )
        show_table(("Up to arrival", "Mean entropy", "Referred", "Right, of the diagnosed"), rows)
    try:
        found = variance_here(store)
    except SitecalError as error:
        say(f"Variance under interventions on style: not measured. {error}")
        return
    adapted = "" if found.adapted is None else f", and {found.adapted:.2g} adapted"
    say(
        f"Variance under interventions on style, over {found.patients:,} patients: "
        f"{found.unadapted:.2g} unadapted{adapted}."
    )


def _draw(store: "Store", path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".pdf") or path.exists():
        raise SitecalError(f"Give --umap the name of a new .svg or .pdf file, and not {path}.")
    with progress_bar() as progress:
        progress("Laying out the patients", 0)
        from sitecal_client.daily.adaptation_figures import layouts_here
        from sitecal_shared.charts.svg import to_file
        from sitecal_shared.storage.atomic import write_bytes

        chart, as_pdf = layouts_here(store), path.suffix.lower() == ".pdf"
        write_bytes(path, to_file(chart.draw, inches=chart.inches, kind="pdf" if as_pdf else "svg"))
    say(f"Each point in {path} is a patient, so keep it at this site.")
