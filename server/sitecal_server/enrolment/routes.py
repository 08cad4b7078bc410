"""The enrolment routes of the public port."""

import logging
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from sitecal_server.enrolment import admission
from sitecal_server.enrolment.registry import Registry
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.enrolment import (
    MAX_MESSAGE_BYTES,
    Join,
    Leave,
    Message,
    Reason,
    Refused,
    Renew,
)
from sitecal_shared.protocol.flower.callers import HANG_UP, read_body

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)

MOST_FAILURES = 10
WINDOW_S = 600.0
_MOST_HOSTS = 10_000

_STATUS = {
    Reason.MALFORMED: HTTPStatus.BAD_REQUEST,
    Reason.TOO_MANY_ATTEMPTS: HTTPStatus.TOO_MANY_REQUESTS,
}


class _Failures:
    """Each host's, counted from its first in a window. This bounds work: no secret is guessable."""

    def __init__(self) -> None:
        self._hosts: dict[str, tuple[float, int]] = {}

    def count(self, host: str) -> int:
        since, count = self._hosts.get(host, (0.0, 0))
        return count if time.monotonic() - since < WINDOW_S else 0

    def add(self, host: str) -> None:
        count = self.count(host)
        since = self._hosts[host][0] if count else time.monotonic()
        self._hosts[host] = since, count + 1
        if len(self._hosts) > _MOST_HOSTS:
            del self._hosts[next(iter(self._hosts))]


def enrolment_routes(registry: Registry) -> list[Route]:
    failures = _Failures()

    def route(kind: type[M], apply: Callable[[Registry, M], None]) -> Route:
        async def respond(request: Request) -> Response:
            host = request.client.host if request.client else ""
            if failures.count(host) >= MOST_FAILURES:
                return _refusal(Reason.TOO_MANY_ATTEMPTS)
            try:
                message = _parse(kind, await read_body(request, MAX_MESSAGE_BYTES))
                await run_in_threadpool(apply, registry, message)
            except HTTPException:
                failures.add(host)
                raise
            except Refused as refused:
                failures.add(host)
                log.warning("Refused %s from %s: %s.", kind.route, host, refused.reason)
                return _refusal(refused.reason)
            except SitecalError as error:
                log.error("%s", error)
                return Response(status_code=HTTPStatus.SERVICE_UNAVAILABLE, headers=HANG_UP)
            return Response(headers=HANG_UP)

        return Route(kind.route, respond, methods=["POST"])

    return [
        route(Join, admission.join),
        route(Renew, admission.renew),
        route(Leave, admission.leave),
    ]


def _parse(kind: type[M], body: bytes) -> M:
    try:
        message = kind.model_validate_json(body)
    except ValidationError as error:
        raise Refused(Reason.MALFORMED) from error
    if not message.is_authentic():
        raise Refused(Reason.MALFORMED)
    return message


def _refusal(reason: Reason) -> Response:
    return PlainTextResponse(reason.value, _STATUS.get(reason, HTTPStatus.FORBIDDEN), HANG_UP)
