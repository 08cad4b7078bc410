"""Working folders for bags that are being predicted."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from sitecal_client.folder import SiteFolder

_PREFIX, _IN_USE = ".predict-", "in-use.lock"


@contextmanager
def scratch_bags(folder: SiteFolder) -> Iterator[Path]:
    # Inside the site's folder, since a shared temporary one may be small or open to others.
    with (
        TemporaryDirectory(prefix=_PREFIX, dir=folder.root) as scratch,
        FileLock(Path(scratch) / _IN_USE),
    ):
        yield Path(scratch) / "bags"


def remove_abandoned_scratch(folder: SiteFolder) -> None:
    """What a killed process left."""
    for bags in folder.root.glob(f"{_PREFIX}*/bags"):
        with suppress(Timeout), FileLock(bags.with_name(_IN_USE), timeout=0):
            shutil.rmtree(bags.parent, ignore_errors=True)
