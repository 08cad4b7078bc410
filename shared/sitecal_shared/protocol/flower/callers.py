"""What every route of the public port does with a caller that it does not yet trust."""

import asyncio
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from sitecal_shared.protocol.flower import wire

HANG_UP = {"connection": "close"}  # or the server would go on to drain the refused body

# In a request's state: call it with a site's name, once the connection has proved to be its.
ADMIT = "admit"


async def read_body(request: Request, limit: int) -> bytes:
    """The body, if its declared length is within `limit`. The server holds it to that length."""
    length = request.headers.get("content-length")
    if length is None or "transfer-encoding" in request.headers:
        raise HTTPException(HTTPStatus.LENGTH_REQUIRED, headers=HANG_UP)
    if int(length) > limit:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, headers=HANG_UP)
    chunks = []
    try:
        async with asyncio.timeout(wire.STALL_S) as stall:
            async for chunk in request.stream():
                chunks.append(chunk)
                stall.reschedule(asyncio.get_running_loop().time() + wire.STALL_S)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, headers=HANG_UP) from error
    return b"".join(chunks)
