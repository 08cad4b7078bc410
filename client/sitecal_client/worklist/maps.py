"""Showing a slide's attention: as a page, as an image for the case's page, and as files."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from sitecal_client.daily.cases import Case
from sitecal_client.daily.store import Store
from sitecal_client.worklist.attention import Attention, AttentionMaps, NoMap
from sitecal_client.worklist.case import known_case
from sitecal_client.worklist.pictures import GEOJSON, PNG, Export, chart, foremost_tiles
from sitecal_client.worklist.references import reference
from sitecal_shared.charts.sentence import sentence_image
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.downloads import attachment
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import NotFound, Visit

_VIEWED = "viewed an attention map"


class Tiles(Record):
    corners: list[tuple[float, float]]  # each top left, in the feature file's own unit
    side: float
    shares: list[float]
    foremost: list[int]  # the tiles with most attention, in falling order
    pictures: list[str]  # of those, at full resolution: PNG in base 64
    why_no_pictures: str | None
    for_qupath: bool
    svg: Annotated[str, Field(exclude=True)]


class SlideMap(Record):
    case_id: int
    patient: str
    slide: str
    tiles: Tiles | None
    why_not: str | None


def add_maps(web: WebApp, store: Store) -> None:
    maps = AttentionMaps(store)

    def case_with(case_id: int, slide: str) -> Case:
        case = known_case(store, case_id).case
        if slide not in (own.name for own in case.slides):
            raise NotFound("This case has no such slide. Choose one on the case’s page.")
        return case

    @contextmanager
    def logged(visit: Visit, case: Case, action: str) -> Iterator[None]:
        """Logs what was really given, or a refusal would read as a broken blind."""
        target = reference(store, case.id, case.patient)
        try:
            yield
        except NoMap:
            visit.log("asked for an attention map, and got none", target)
            raise
        visit.log(action, target)

    def exported(visit: Visit, case_id: int, slide: str, export: Export) -> Response:
        case = case_with(case_id, slide)
        try:
            with logged(visit, case, export.action):
                content = export.content(maps.of(case, slide))
        except NoMap as reason:
            raise NotFound(str(reason)) from reason
        return attachment(content, export.file_name(slide), export.media_type)

    @web.page("/cases/{case_id}/attention", "attention.html", role=AccountRole.VIEWER)
    def attention(visit: Visit, case_id: int, slide: str) -> SlideMap:
        """Each tile's place and share of the model's attention, or why there is no map."""
        case, tiles, why_not = case_with(case_id, slide), None, None
        try:
            with logged(visit, case, _VIEWED):
                tiles = _tiles(maps.of(case, slide), drawn=not visit.by_api)
        except NoMap as reason:
            why_not = str(reason)
        return SlideMap(
            case_id=case.id, patient=case.patient, slide=slide, tiles=tiles, why_not=why_not
        )

    @web.download("/cases/{case_id}/attention.svg", role=AccountRole.VIEWER)
    def attention_image(visit: Visit, case_id: int, slide: str) -> Response:
        """The map as an image, or else the reason as one."""
        case = case_with(case_id, slide)
        try:
            with logged(visit, case, _VIEWED):
                image = chart(maps.of(case, slide)).svg()
        except NoMap as reason:
            image = sentence_image(str(reason))
        return Response(image, media_type="image/svg+xml")

    @web.download("/cases/{case_id}/attention.png", role=AccountRole.VIEWER)
    def export_map(visit: Visit, case_id: int, slide: str) -> Response:
        """The map as a file."""
        return exported(visit, case_id, slide, PNG)

    @web.download("/cases/{case_id}/attention.geojson", role=AccountRole.VIEWER)
    def export_for_qupath(visit: Visit, case_id: int, slide: str) -> Response:
        """A QuPath object for each tile, with its attention. Only for bags that sitecal made."""
        return exported(visit, case_id, slide, GEOJSON)


def _tiles(found: Attention, *, drawn: bool) -> Tiles:
    pictures, why_none = [], None
    try:
        pictures = [b64encode(file).decode() for file in foremost_tiles(found)]
    except NoMap as reason:
        why_none = str(reason)
    return Tiles(
        corners=found.layout.corners.tolist(),
        side=found.layout.side,
        shares=found.shares.tolist(),
        foremost=found.foremost,
        pictures=pictures,
        why_no_pictures=why_none,
        for_qupath=found.record is not None,
        svg=chart(found).svg() if drawn else "",
    )
