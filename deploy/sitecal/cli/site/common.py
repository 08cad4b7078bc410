"""What the daily commands share."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from rich.table import Table

from sitecal.cli.console import out

if TYPE_CHECKING:
    from sitecal_client.daily.store import Store

K = TypeVar("K", bound=str)


def open_store(root: Path) -> "Store":
    from sitecal_client.daily.store import Store
    from sitecal_client.folder import SiteFolder

    folder = SiteFolder(root)
    folder.settings()  # refuses a folder that is no site's
    return Store(folder)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def counts(by_kind: Mapping[K, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in by_kind.items() if count) or "none"


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    out.print(table)
