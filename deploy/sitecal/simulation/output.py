"""The folder that a simulation writes: whole, or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sitecal_client.folder import SiteFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import disposable, sync_all

BAGS = "features"
OURS = ("sites", "coordinator", "features.parquet", "missing.csv", "results.json", "report.html")


def require_unused(out: Path) -> None:
    """Bags from an attempt that failed are no results, and may have taken hours."""
    require_empty(out, apart_from=out / BAGS if (out / BAGS / ".sitecal").is_dir() else None)


def require_empty(out: Path, *, apart_from: Path | None = None) -> None:
    if out.exists() and (not out.is_dir() or any(path != apart_from for path in out.iterdir())):
        raise SitecalError(
            f"{out} is already in use, and sitecal overwrites no results. "
            "Choose another --out, or remove it."
        )


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """A simulation is never resumed, so it waits for the disk only once, at its end."""
    existed = out.exists()
    try:
        # Of two runs that were given one folder, only the first gets past this.
        (out / "sites").mkdir(parents=True)
    except OSError as error:
        raise SitecalError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from error
    try:
        with disposable():
            yield
        copies = {out / BAGS, *(SiteFolder(site).bags for site in (out / "sites").iterdir())}
        sync_all([out, *(path for path in out.rglob("*") if copies.isdisjoint(path.parents))])
    except BaseException:
        for path in (out / name for name in OURS):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        if not existed and not any(out.iterdir()):
            out.rmdir()
        raise
