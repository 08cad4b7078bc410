"""The SuperLink's public face: three of Flower's Fleet routes, on Flower's own handlers.

Flower's stock app also serves Control and Runtime with no login, reads any body before it
authenticates, and believes the sender that a reply names. So the routes are mounted here.
"""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from dataclasses import dataclass
from http import HTTPStatus

from cryptography.exceptions import UnsupportedAlgorithm
from flwr.app import Message, RecordDict
from flwr.common.serde_utils import metadata_to_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
)
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.supercore.primitives.asymmetric import bytes_to_public_key
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.servicer.fleet import fleet_handlers
from google.protobuf.message import DecodeError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from sitecal_shared.identity.node_key import public_text
from sitecal_shared.protocol.flower import wire
from sitecal_shared.protocol.flower.callers import ADMIT, HANG_UP, read_body
from sitecal_shared.protocol.flower.hub import Hub, Question, new_message_id


def fleet_routes(hub: Hub) -> list[Route]:
    fleet = _Fleet(hub)
    routes = {wire.PULL: fleet.pull, wire.PUSH: fleet.push, wire.HEARTBEAT: fleet.heartbeat}
    return [Route(path, call, methods=["POST"]) for path, call in routes.items()]


@dataclass(frozen=True)
class _Caller:
    """The site whose key signed the call, whatever node the body names."""

    site: str
    key: str
    node_id: int


class _Fleet:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def heartbeat(self, request: Request) -> Response:
        caller = self._authenticate(request)
        await read_body(request, wire.ENVELOPE_BYTES)
        return _respond(b"" if wire.PROBE_HEADER in request.headers else self._beat(caller))

    async def pull(self, request: Request) -> Response:
        """Held open until there is a request, so that an idle site costs next to nothing."""
        caller = self._authenticate(request)
        await read_body(request, wire.ENVELOPE_BYTES)
        self._beat(caller)
        await self._await_question(caller, request)
        self._require_still_enrolled(caller)
        hub = self._hub
        with hub.changed:
            question = hub.unanswered(caller.node_id)
            if question is None:
                return _respond(b"")
            # A site asks only when it is free, so any earlier delivery was lost.
            question.message.metadata.delivered_at = ""
            pull = PullMessagesRequest(node=Node(node_id=caller.node_id))
            response = fleet_handlers.pull_messages(pull, hub.state, hub.state.object_store)
        metadata = metadata_to_proto(question.message.metadata).SerializeToString()
        return _respond(
            response.SerializeToString(), {wire.METADATA_HEADER: b64encode(metadata).decode()}
        )

    async def push(self, request: Request) -> Response:
        caller = self._authenticate(request)
        question = self._question_for(caller, request)
        try:
            body = await read_body(request, question.reply_limit + wire.ENVELOPE_BYTES)
            self._require_still_enrolled(caller)
            push = _parse_reply(body, question)
        except HTTPException as refusal:
            if refusal.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                self._refuse_oversized(caller, request)
            raise
        hub = self._hub
        with hub.changed:
            self._question_for(caller, request)  # it may have been withdrawn during the upload
            response = fleet_handlers.push_messages(push, hub.state)
            if not response.objects_to_push:  # Flower's only sign that it did not store the reply
                raise HTTPException(HTTPStatus.BAD_REQUEST)
            self._answered(caller, question)
        return _respond(b"")

    def _authenticate(self, request: Request) -> _Caller:
        """From the headers alone, before any of the body is read."""
        try:
            pem = b64decode(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
            key = public_text(bytes_to_public_key(pem))
        except (ValueError, UnsupportedAlgorithm):
            key = ""
        site = self._hub.keys.site_of(key)
        if site is None:
            raise HTTPException(HTTPStatus.UNAUTHORIZED, headers=HANG_UP)
        request.state.protobuf_request = ActivateNodeRequest(public_key=pem)
        try:
            authenticate_node(request)
        except HTTPException as error:
            headers = {**HANG_UP, wire.KEY_KNOWN_HEADER: "yes"}
            raise HTTPException(HTTPStatus.UNAUTHORIZED, headers=headers) from error
        request.scope["state"][ADMIT](site)
        return _Caller(site, key, self._hub.node_id(site))

    def _require_still_enrolled(self, caller: _Caller) -> None:
        """A key can be revoked while its call waits or uploads."""
        if self._hub.keys.site_of(caller.key) != caller.site:
            raise HTTPException(HTTPStatus.UNAUTHORIZED, headers=HANG_UP)

    def _beat(self, caller: _Caller) -> bytes:
        node = Node(node_id=caller.node_id)
        beat = SendNodeHeartbeatRequest(node=node, heartbeat_interval=wire.HEARTBEAT_S)
        with self._hub.changed:
            self._hub.heard_from(caller.site)
            return fleet_handlers.send_node_heartbeat(beat, self._hub.state).SerializeToString()

    async def _await_question(self, caller: _Caller, request: Request) -> None:
        hub = self._hub
        loop = asyncio.get_running_loop()
        hung_up = asyncio.ensure_future(request.receive())  # after the body, only that can come

        def wake() -> None:
            loop.call_soon_threadsafe(hung_up.cancel)

        try:
            with hub.changed:
                if hub.unanswered(caller.node_id):
                    return
                hub.wakers[caller.node_id] = wake
            await asyncio.wait([hung_up], timeout=wire.HEARTBEAT_S)
        finally:
            hung_up.cancel()
            with hub.changed:
                if hub.wakers.get(caller.node_id) is wake:
                    del hub.wakers[caller.node_id]

    def _question_for(self, caller: _Caller, request: Request) -> Question:
        question = self._hub.unanswered(caller.node_id)
        reply_to = request.headers.get(wire.REPLY_TO_HEADER)
        if question is None or question.message.metadata.message_id != reply_to:
            raise HTTPException(HTTPStatus.CONFLICT)
        return question

    def _refuse_oversized(self, caller: _Caller, request: Request) -> None:
        """Answer in the site's stead, or it would send the same reply until the deadline."""
        with self._hub.changed:
            question = self._question_for(caller, request)
            reply = wire.failure_reply(wire.Failure.REPLY_TOO_LARGE, question.message)
            reply.metadata.__dict__["_message_id"] = new_message_id()
            self._hub.state.store_message_res(reply)
            self._answered(caller, question)

    def _answered(self, caller: _Caller, question: Question) -> None:
        self._beat(caller)
        question.answered = True
        self._hub.changed.notify_all()


def _parse_reply(body: bytes, question: Question) -> PushMessagesRequest:
    """Only the payload or the error code is the site's word; the rest follows from the request."""
    try:
        push = PushMessagesRequest.FromString(body)
        [reply] = push.messages_list
        failed = reply.HasField("error") and not reply.HasField("content")
        size = 0 if failed else len(wire.payload_of(reply))
    except (DecodeError, ValueError) as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST) from error
    if size > question.reply_limit:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    reply.metadata.CopyFrom(
        metadata_to_proto(Message(RecordDict(), reply_to=question.message).metadata)
    )
    reply.metadata.message_id = new_message_id()
    del push.message_object_trees[:]
    push.message_object_trees.append(ObjectTree(object_id=reply.metadata.message_id))
    return push


def _respond(body: bytes, headers: dict[str, str] | None = None) -> Response:
    async def pieces() -> AsyncIterator[bytes]:
        for piece in wire.pieces(body):
            yield piece

    headers = {"content-length": str(len(body)), **(headers or {})}
    return StreamingResponse(pieces(), headers=headers, media_type=PROTOBUF_MEDIA_TYPE)
