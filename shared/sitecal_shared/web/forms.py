"""Request bodies: their size, and a browser's form as a record."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.types import Message, Receive

from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_SETTINGS_BYTES
from sitecal_shared.web.visit import TooLarge

# A form can take three bytes for each one of a study file.
MAX_BODY_BYTES = 4 * MAX_SETTINGS_BYTES
MAX_LOGIN_BYTES = 32_000

M = TypeVar("M", bound=BaseModel)


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise TooLarge(
                f"That is over the limit of {limit:,} bytes. Check what you are sending."
            )
    return bytes(body)


def replay(body: bytes, then: Receive) -> Receive:
    """For a second reader of a body that has been read."""
    unread = [body]

    async def receive() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await then()

    return receive


async def read_fields(request: Request) -> tuple[ImmutableMultiDict[str, str], list[str]]:
    """The fields, with each uploaded file as its text; and the files that are not text."""
    fields, unreadable = [], []
    async with request.form(max_files=4, max_part_size=MAX_BODY_BYTES) as form:
        for name, value in form.multi_items():
            if isinstance(value, str):
                fields.append((name, value))
                continue
            try:
                fields.append((name, (await value.read()).decode("utf-8-sig")))
            except UnicodeDecodeError:
                unreadable.append(value.filename or name)
    return ImmutableMultiDict(fields), unreadable


def parse_form(kind: type[M], typed: ImmutableMultiDict[str, str]) -> M:
    """A field left empty counts as not given."""
    given: dict[str, object] = {}
    for name, declared in kind.model_fields.items():
        if values := [value for value in typed.getlist(name) if value]:
            given[name] = values if get_origin(declared.annotation) in (list, tuple) else values[-1]
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise SitecalError(describe(error.errors())) from error


def describe(faults: Iterable[Mapping[str, Any]]) -> str:
    """Never repeats a value, which could be a password."""
    lines = []
    for fault in list(faults)[:10]:
        names = [part for part in fault["loc"] if isinstance(part, str)]
        cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
        if fault["type"] == "missing":
            cause = "missing; fill it in"
        lines.append(f"{names[-1]}: {cause}." if names else f"{cause}.")
    return "\n".join(lines)
