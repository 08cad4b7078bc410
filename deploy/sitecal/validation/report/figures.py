"""Each section's figures, as files for a journal and as drawings for the page."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from string import ascii_lowercase

from markupsafe import Markup
from matplotlib.figure import Figure

from sitecal.validation.report.blocks import Chart, Plate, Section
from sitecal_shared.charts.svg import to_file, to_svg
from sitecal_shared.storage.atomic import write_bytes

_OURS = b'<svg role="img" aria-label='


def write_figures(folder: Path, sections: Sequence[Section], *, stamp: str) -> dict[str, Markup]:
    """A file travels without the report's banners, so each carries any `stamp`."""
    drawings = {}
    for plate in (b for section in sections for b in section.blocks if isinstance(b, Plate)):
        name, inches = plate.name, plate.chart.inches
        draw = partial(_draw, plate.chart, stamp)
        drawings[name] = to_svg(draw, key=name, description=plate.caption, inches=inches)
        write_bytes(folder / f"{name}.svg", drawings[name].encode())
        write_bytes(folder / f"{name}.pdf", to_file(draw, inches=inches, kind="pdf"))
    # A figure from an earlier plan would pass for this one's. Files of the user's own stay.
    for old in list(folder.glob("*.svg")):
        if old.stem not in drawings and old.read_bytes().startswith(_OURS):
            old.unlink()
            old.with_suffix(".pdf").unlink(missing_ok=True)
    return drawings


def _draw(chart: Chart, stamp: str, figure: Figure) -> None:
    chart.draw(figure)
    if len(figure.axes) > 1:
        for axes, letter in zip(figure.axes, ascii_lowercase, strict=False):
            axes.set_title(letter, loc="left", fontsize=9, fontweight="bold")
    if stamp:
        figure.supxlabel(stamp, x=0.99, ha="right", fontsize=7)
