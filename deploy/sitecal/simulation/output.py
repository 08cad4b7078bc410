"""The folder that a simulation writes: whole, or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sitecal_shared.errors import SitecalError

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
    existed = out.exists()
    try:
        # Of two runs that were given one folder, only the first gets past this.
        (out / "sites").mkdir(parents=True)
    except OSError as error:
        raise SitecalError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from error
    try:
        yield
    except BaseException:
        for path in (out / name for name in OURS):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        if not existed and not any(out.iterdir()):
            out.rmdir()
        raise
