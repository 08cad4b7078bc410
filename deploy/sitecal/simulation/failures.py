"""What went wrong at simulated sites."""

from collections.abc import Mapping

from sitecal_client.folder import SiteFolder
from sitecal_server.asking import SitesFailed
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.protocol.faults import Fault


def with_details(failure: SitesFailed, folders: Mapping[str, SiteFolder]) -> Exception:
    """The coordinator knows only codes, but whoever simulates is every site's operator too."""
    sites_by_detail: dict[str, list[str]] = {}
    for site in failure.faults:
        detail = folders[site].last_error.read_text(encoding="utf-8")
        sites_by_detail.setdefault(detail, []).append(site)
    text = "\n".join(f"At {listing(sites)}: {detail}" for detail, sites in sites_by_detail.items())
    return RuntimeError(text) if Fault.INTERNAL in failure.faults.values() else SitecalError(text)
