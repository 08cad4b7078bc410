"""One simulated site. It ends with the simulation that started it, however that ends."""

import sys
import threading
from pathlib import Path

from sitecal.simulation.lifeline import end_with_parent
from sitecal_client.daemon.connection import serve
from sitecal_client.folder import SiteFolder
from sitecal_client.site import Site


def main(root: str, address: str, ca_certificate: str) -> None:
    end_with_parent()
    folder = SiteFolder(Path(root))
    site = Site(folder)
    serve(
        site.handle,
        address=address,
        ca_certificate=Path(ca_certificate),
        node_key=folder.node_key,
        request_limit=site.request_limit,
        stop=threading.Event(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
