"""An open coordinator's folder: what every action and view is given."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from sitecal_server.enrolment.registry import Registry
from sitecal_server.folder import CoordinatorFolder
from sitecal_server.store.database import Store


@dataclass(frozen=True)
class Coordinator:
    """Threads may share one, and any number of processes may have the folder open."""

    folder: CoordinatorFolder
    registry: Registry
    store: Store


@contextmanager
def open_coordinator(folder: CoordinatorFolder) -> Iterator[Coordinator]:
    # The registry comes first: it refuses any other folder before a database is made in it.
    with closing(Registry(folder)) as registry, closing(Store(folder.studies_database)) as store:
        yield Coordinator(folder, registry, store)
