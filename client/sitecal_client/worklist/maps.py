"""Showing a slide's attention: as a page with its numbers, and as an image for the case's page."""

import numpy as np
from markupsafe import Markup
from starlette.responses import Response

from sitecal_client.daily.store import Store
from sitecal_client.worklist.attention import AttentionMaps, NoMap
from sitecal_client.worklist.case import viewed_case
from sitecal_shared.charts.attention import attention_chart
from sitecal_shared.charts.sentence import sentence_image
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import NotFound, Visit

NUMBERED = 5


class Tiles(Record):
    corners: list[tuple[float, float]]  # each top left, in the feature file's own unit
    side: float
    shares: list[float]
    foremost: list[int]  # the tiles with most attention, in falling order


class SlideMap(Record):
    case_id: int
    patient: str
    slide: str
    tiles: Tiles | None
    why_not: str | None


def draw(tiles: Tiles) -> Markup:
    corners, shares = np.array(tiles.corners), np.array(tiles.shares)
    return attention_chart(corners, tiles.side, shares, numbered=tiles.foremost, key="attention")


def add_maps(web: WebApp, store: Store) -> None:
    maps = AttentionMaps(store)
    web.frame.environment.globals.update(draw_map=draw)

    @web.page("/cases/{case_id}/attention", "attention.html", role=AccountRole.VIEWER)
    def attention(visit: Visit, case_id: int, slide: str) -> SlideMap:
        """Each tile's place and share of the model's attention, or why there is no map."""
        case = viewed_case(store, visit, case_id, "viewed an attention map").case
        if slide not in (own.name for own in case.slides):
            raise NotFound("This case has no such slide. Choose one on the case’s page.")
        tiles = why_not = None
        try:
            found = maps.of(case, slide)
            tiles = Tiles(
                corners=found.layout.corners.tolist(),
                side=found.layout.side,
                shares=found.shares.tolist(),
                foremost=np.argsort(-found.shares)[:NUMBERED].tolist(),
            )
        except NoMap as reason:
            why_not = str(reason)
        return SlideMap(
            case_id=case.id, patient=case.patient, slide=slide, tiles=tiles, why_not=why_not
        )

    @web.download("/cases/{case_id}/attention.svg", role=AccountRole.VIEWER)
    def attention_image(visit: Visit, case_id: int, slide: str) -> Response:
        """The map as an image, or else the reason as one."""
        found = attention(visit, case_id, slide)
        image = draw(found.tiles) if found.tiles else sentence_image(found.why_not or "")
        return Response(image, media_type="image/svg+xml")
