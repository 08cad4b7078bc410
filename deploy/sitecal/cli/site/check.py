"""Whether a site is ready for a study."""

from collections import Counter
from collections.abc import Sequence
from textwrap import TextWrapper
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from sitecal.cli import options
from sitecal.cli.console import out, say
from sitecal_shared.text import printable

if TYPE_CHECKING:
    from sitecal_client.readiness.finding import Finding

app = typer.Typer()

STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}
MARGIN = " " * 9
NARROWEST = 40


@app.command()
def check(
    folder: options.SiteDir,
    study: Annotated[
        str | None,
        typer.Option(
            help="A study file, or the id of an offered study.",
            show_default="the latest offered, or else the table's classes",
        ),
    ] = None,
) -> None:
    """Check the data, the machine and the connection, and see what guarantee is possible."""
    from sitecal_client.folder import SiteFolder
    from sitecal_client.readiness.checks import check_site
    from sitecal_client.readiness.finding import Status

    tally: Counter[Status] = Counter()
    for subject, finding in check_site(SiteFolder(folder), study):
        _show(subject, finding)
        tally[finding.status] += 1
    say(f"\n{', '.join(f'{tally[status]} {status}' for status in Status if tally[status])}.")
    if tally[Status.FAILED]:
        raise typer.Exit(2)


def _show(subject: str, finding: "Finding") -> None:
    lines = [printable(line) for line in f"{subject}: {finding.text}".split("\n")]
    if out.is_terminal:
        width = max(out.width - len(MARGIN), NARROWEST)
        wrapper = TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    first, *rest = lines
    status = finding.status.ljust(len(MARGIN)), STYLES[finding.status]
    heading = Text.assemble(status, (subject, "bold"), first.removeprefix(subject))
    out.print(heading, soft_wrap=True)
    for line in (*rest, *_aligned(finding.table)):
        say(MARGIN + line)


def _aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Never cut to the terminal's width, which could hide a figure."""
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]
