"""The coordinator's one public port."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sitecal_server.enrolment.registry import Registry
from sitecal_server.enrolment.routes import enrolment_routes
from sitecal_server.folder import CoordinatorFolder
from sitecal_server.link.superlink import SuperLink, open_superlink
from sitecal_shared.identity.address import parse_address


@contextmanager
def open_public_port(folder: CoordinatorFolder) -> Iterator[SuperLink]:
    """Serve the Fleet routes and enrolment. Keys and the certificate follow the folder."""
    listen = parse_address(folder.settings().listen)
    with (
        closing(Registry(folder)) as registry,
        open_superlink(
            tls=folder.tls_files,
            node_keys=registry,
            host=listen.host,
            port=listen.port,
            more_routes=enrolment_routes(registry),
        ) as superlink,
    ):
        yield superlink
