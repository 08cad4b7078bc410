"""Matplotlib figures as SVG that can sit inside a page, or as PNG or PDF."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure

INK = "#1c2733"
FAINT = "#9aa5b1"
# Okabe and Ito's colours, which most colour-blind readers can tell apart, each with its own dash.
LINES: tuple[dict[str, Any], ...] = (
    {"color": "#0072b2", "linestyle": "solid"},
    {"color": "#d55e00", "linestyle": (0, (5, 1.5))},
    {"color": "#009e73", "linestyle": (0, (1, 1))},
    {"color": "#cc79a7", "linestyle": (0, (5, 1, 1, 1))},
    {"color": "#000000", "linestyle": (0, (2.5, 2.5))},
)
BLUE = LINES[0]["color"]
MARKERS = ("o", "s", "D", "^", "v")  # one for each of LINES
# A journal's column and page, in inches: 89 and 183 mm.
ONE_COLUMN, TWO_COLUMNS = 3.5, 7.2

_STYLE = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType: journals refuse Type 3
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
}
_STYLE_LOCK = threading.Lock()  # Matplotlib's settings are global


def to_svg(
    draw: Callable[[Figure], None], *, key: str, description: str, inches: tuple[float, float]
) -> Markup:
    """`key` must differ between the charts of one page, which keeps their ids apart."""
    out = io.StringIO()
    with _drawn(draw, key, inches) as figure:
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    attributes_on = out.getvalue().partition("<svg")[2]
    # Groups are numbered from 1 in every figure, and nothing refers to them.
    attributes_on = re.sub(r'<g id="[^"]*"', "<g", attributes_on)
    opening = Markup('<svg role="img" aria-label="{}" stroke-linejoin="round"').format(description)
    return opening + Markup(re.sub(r"\n\s*", "\n", _without_css(attributes_on)))


def to_png(draw: Callable[[Figure], None], *, inches: tuple[float, float], dpi: int) -> bytes:
    out = io.BytesIO()
    with _drawn(draw, "png", inches) as figure:
        figure.savefig(out, format="png", dpi=dpi, metadata={"Software": None})
    return out.getvalue()


def to_file(
    draw: Callable[[Figure], None], *, inches: tuple[float, float], kind: Literal["svg", "pdf"]
) -> bytes:
    """For a journal: text stays text, and the same figure gives the same bytes."""
    out, undated = io.BytesIO(), {"Date" if kind == "svg" else "CreationDate": None}
    with _drawn(draw, kind, inches) as figure:
        figure.savefig(out, format=kind, metadata=undated)
    return out.getvalue()


@contextmanager
def _drawn(
    draw: Callable[[Figure], None], key: str, inches: tuple[float, float]
) -> Iterator[Figure]:
    style = matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": key}])
    with _STYLE_LOCK, style, warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        figure = Figure(figsize=inches, layout="constrained")
        draw(figure)
        yield figure


def _without_css(svg: str) -> str:
    """The pages' security policy allows no inline CSS, and SVG has an attribute for each style."""

    def as_attributes(tag: re.Match[str]) -> str:
        styles = dict(part.split(":", 1) for part in tag[2].replace("; ", ";").split(";") if part)
        return tag[1] + "".join(f' {name}="{value.strip()}"' for name, value in styles.items())

    # The one style sheet only rounds the joins, which the root element now does.
    svg = re.sub(r"<style[^<]*</style>", "", svg)
    return re.sub(r'(<[^<>]*?) style="([^"]*)"', as_attributes, svg)
