"""Showing a slide's maps: as a page, as images for other pages, and as files."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import numpy as np
from markupsafe import Markup
from pydantic import Field
from starlette.responses import Response

from sitecal_client.daily.cases import Case
from sitecal_client.daily.store import Store
from sitecal_client.worklist.attention import NoMap, Reading, SlideMaps
from sitecal_client.worklist.case import known_case
from sitecal_client.worklist.pictures import (
    ATTENTION,
    GEOJSON,
    UNCERTAINTY,
    Export,
    attention_chart,
    foremost_tiles,
    uncertainty_chart,
)
from sitecal_client.worklist.references import reference
from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.charts.attention import AttentionChart
from sitecal_shared.charts.sentence import sentence_image
from sitecal_shared.charts.tile_uncertainty import UncertaintyChart
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.downloads import attachment
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import NotFound, Visit

Chart = Callable[[Reading], AttentionChart | UncertaintyChart]


class Tiles(Record):
    corners: list[tuple[float, float]]  # each top left, in the feature file's own unit
    side: float
    dropped: list[int]  # as ambiguous; their values below are null
    shares: list[float | None] | None  # null if the head has no attention
    uncertainty: dict[str, list[float | None]]  # in nats, for each kind that the model has
    foremost: list[int]  # the tiles with most attention, in falling order
    pictures: list[str]  # of those, at full resolution: PNG in base 64
    why_no_pictures: str | None
    for_qupath: bool
    # Each map, or else the reason that there is none.
    attention_html: Annotated[str, Field(exclude=True)]
    uncertainty_html: Annotated[str, Field(exclude=True)]


class SlideMap(Record):
    case_id: int
    patient: str
    slide: str
    tiles: Tiles | None
    why_not: str | None


def add_maps(web: WebApp, store: Store) -> None:
    maps = SlideMaps(store)

    def case_with(case_id: int, slide: str) -> Case:
        case = known_case(store, case_id).case
        if slide not in (own.name for own in case.slides):
            raise NotFound("This case has no such slide. Choose one on the case’s page.")
        return case

    @contextmanager
    def logged(visit: Visit, case: Case, kind: str, action: str | None = None) -> Iterator[None]:
        """Logs what was really given, or a refusal would read as a broken blind."""
        target = reference(store, case.id, case.patient)
        try:
            yield
        except NoMap:
            visit.log(f"asked for an {kind} map, and got none", target)
            raise
        visit.log(action or f"viewed an {kind} map", target)

    def read_for(kind: str, case: Case, slide: str) -> Reading:
        return maps.of(case, slide, attention=kind == "attention", uncertainty=kind != "attention")

    def image(visit: Visit, case_id: int, slide: str, kind: str, chart: Chart) -> Response:
        case = case_with(case_id, slide)
        try:
            with logged(visit, case, kind):
                svg = chart(read_for(kind, case, slide)).svg()
        except NoMap as reason:
            svg = sentence_image(str(reason))
        return Response(svg, media_type="image/svg+xml")

    def exported(visit: Visit, case_id: int, slide: str, export: Export) -> Response:
        case = case_with(case_id, slide)
        try:
            with logged(visit, case, export.map, export.action):
                whole = export is GEOJSON
                reading = maps.of(case, slide) if whole else read_for(export.map, case, slide)
                content = export.content(reading)
        except NoMap as reason:
            raise NotFound(str(reason)) from reason
        return attachment(content, export.file_name(slide), export.media_type)

    @web.page("/cases/{case_id}/attention", "attention.html", role=AccountRole.VIEWER)
    def attention(visit: Visit, case_id: int, slide: str) -> SlideMap:
        """Each tile's place, share of attention and uncertainty, or why there is no map."""
        case, tiles, why_not = case_with(case_id, slide), None, None
        try:
            with logged(visit, case, "attention"):
                tiles = _tiles(maps.of(case, slide), drawn=not visit.by_api)
        except NoMap as reason:
            why_not = str(reason)
        return SlideMap(
            case_id=case.id, patient=case.patient, slide=slide, tiles=tiles, why_not=why_not
        )

    @web.download("/cases/{case_id}/attention.svg", role=AccountRole.VIEWER)
    def attention_image(visit: Visit, case_id: int, slide: str) -> Response:
        """The attention map as an image, or else the reason as one."""
        return image(visit, case_id, slide, "attention", attention_chart)

    @web.download("/cases/{case_id}/uncertainty.svg", role=AccountRole.VIEWER)
    def uncertainty_image(visit: Visit, case_id: int, slide: str) -> Response:
        """The uncertainty maps as an image, or else the reason as one."""
        return image(visit, case_id, slide, "uncertainty", uncertainty_chart)

    @web.download("/cases/{case_id}/attention.png", role=AccountRole.VIEWER)
    def export_map(visit: Visit, case_id: int, slide: str) -> Response:
        """The attention map as a file."""
        return exported(visit, case_id, slide, ATTENTION)

    @web.download("/cases/{case_id}/uncertainty.png", role=AccountRole.VIEWER)
    def export_uncertainty(visit: Visit, case_id: int, slide: str) -> Response:
        """The uncertainty maps as a file."""
        return exported(visit, case_id, slide, UNCERTAINTY)

    @web.download("/cases/{case_id}/attention.geojson", role=AccountRole.VIEWER)
    def export_for_qupath(visit: Visit, case_id: int, slide: str) -> Response:
        """A QuPath object for each tile, with its values. Only for bags that sitecal made."""
        return exported(visit, case_id, slide, GEOJSON)


def _tiles(found: Reading, *, drawn: bool) -> Tiles:
    pictures, why_none = [], None
    try:
        pictures = [b64encode(file).decode() for file in foremost_tiles(found)]
    except NoMap as reason:
        why_none = str(reason)
    return Tiles(
        corners=found.layout.corners.tolist(),
        side=found.layout.side,
        dropped=np.flatnonzero(~found.kept).tolist(),
        shares=None if found.shares is None else _of_all(found.shares, found.kept),
        uncertainty={kind: _of_all(own, found.kept) for kind, own in found.uncertainty.items()},
        foremost=found.foremost,
        pictures=pictures,
        why_no_pictures=why_none,
        for_qupath=found.record is not None,
        attention_html=_html(attention_chart, found) if drawn else "",
        uncertainty_html=_html(uncertainty_chart, found) if drawn else "",
    )


def _of_all(values: Floats, kept: Flags) -> list[float | None]:
    of_kept = iter(values.tolist())
    return [next(of_kept) if stays else None for stays in kept]


def _html(chart: Chart, found: Reading) -> str:
    try:
        return chart(found).svg()
    except NoMap as reason:
        return Markup("<p>{}</p>").format(reason)
