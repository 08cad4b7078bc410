"""Gathering the publication table. Each site decides for itself what it shows."""

from sitecal_server.asking import reading
from sitecal_server.federation import Federation
from sitecal_shared.protocol.publication import OutlineTable, PublishTable
from sitecal_shared.publication.rows import site_rows
from sitecal_shared.publication.table import Published


def gather_publication(federation: Federation) -> dict[str, Published]:
    """Empty for a study that declares no table."""
    if federation.study.publication is None:
        return {}
    outlines = federation.tell(OutlineTable())
    published = federation.tell(PublishTable(outlines=tuple(outlines.values())))
    for site, own in published.items():
        with reading(site):
            site_rows(federation.study, site, own)
    return published
