"""`sitecal site map`."""

from pathlib import Path
from typing import Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import say, warn
from sitecal.cli.site.common import open_store
from sitecal_shared.errors import SitecalError


def export_maps(
    folder: options.SiteDir,
    patient: Annotated[str, typer.Argument(help="A watched patient's id.")],
    out: Annotated[Path, typer.Option(help="The folder for the files.")],
) -> None:
    """Export a patient's attention and uncertainty maps, as PNG and as GeoJSON for QuPath."""
    from sitecal_client.daily.cases import case_history
    from sitecal_client.worklist.attention import NoMap, SlideMaps
    from sitecal_client.worklist.pictures import ATTENTION, GEOJSON, UNCERTAINTY
    from sitecal_client.worklist.references import reference
    from sitecal_shared.actor import actor
    from sitecal_shared.storage.atomic import write_bytes
    from sitecal_shared.web.access.store import Access

    store = open_store(folder)
    if not (history := case_history(store, patient)):
        raise SitecalError(
            f"No watched patient is called {patient!r}; `sitecal site cases` lists them. Maps are "
            "only for patients whom the watcher predicted, and not a study or `site predict`. To "
            "get one, add them to the case list and features that [watch] in site.toml names, "
            "and let `sitecal site run` predict them."
        )
    case, maps, log = history.case, SlideMaps(store), Access(folder).log
    written = 0
    for slide in (slide.name for slide in case.slides):
        try:
            reading = maps.of(case, slide)
        except NoMap as reason:
            warn(f"{slide}: {reason}")
            continue
        for export in (ATTENTION, UNCERTAINTY, GEOJSON):
            try:
                content, path = export.content(reading), out / export.file_name(slide)
            except NoMap as reason:
                warn(f"{slide}: {reason}")
                continue
            log.record(actor(), export.action, reference(store, case.id, case.patient))
            write_bytes(path, content)
            say(f"Wrote {path}")
            written += 1
    if not written:
        raise SitecalError("No map was exported, for the reasons above.")
