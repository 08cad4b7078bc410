"""The SuperLink's public face: three of Flower's Fleet routes, on Flower's own handlers.

Flower's stock app also serves Control and Runtime with no login, reads any body before it
authenticates, and believes the sender that a reply names. So the routes are mounted here.
"""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from http import HTTPStatus

from flwr.app import Message, RecordDict
from flwr.common.serde import message_from_proto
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
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.servicer.fleet import fleet_handlers
from google.protobuf.message import DecodeError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from sitecal_shared.protocol.flower import wire
from sitecal_shared.protocol.flower.hub import Hub, Question, new_message_id

_HANG_UP = {"connection": "close"}  # or the server would go on to drain the refused body


def fleet_app(hub: Hub) -> Starlette:
    fleet = _Fleet(hub)
    routes = {wire.PULL: fleet.pull, wire.PUSH: fleet.push, wire.HEARTBEAT: fleet.heartbeat}
    app = Starlette(routes=[Route(path, call, methods=["POST"]) for path, call in routes.items()])
    app.state.linkstate_factory = hub.factory  # where Flower's authentication looks
    return app


class _Fleet:
    """The caller is the node whose key signed the call, whatever node the body names."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def heartbeat(self, request: Request) -> Response:
        node = self._authenticate(request)
        await _read(request, wire.ENVELOPE_BYTES)
        return _respond(self._beat(node))

    async def pull(self, request: Request) -> Response:
        """Held open until there is a request, so that an idle site costs next to nothing."""
        node = self._authenticate(request)
        await _read(request, wire.ENVELOPE_BYTES)
        self._beat(node)
        await self._await_question(node, request)
        hub = self._hub
        with hub.changed:
            question = hub.unanswered(node.node_id)
            if question is None:
                return _respond(b"")
            # A site asks only when it is free, so any earlier delivery was lost.
            question.message.metadata.delivered_at = ""
            response = fleet_handlers.pull_messages(
                PullMessagesRequest(node=node), hub.state, hub.state.object_store
            )
        metadata = metadata_to_proto(question.message.metadata).SerializeToString()
        return _respond(
            response.SerializeToString(), {wire.METADATA_HEADER: b64encode(metadata).decode()}
        )

    async def push(self, request: Request) -> Response:
        node = self._authenticate(request)
        question = self._question_for(node, request)
        try:
            body = await _read(request, question.reply_limit + wire.ENVELOPE_BYTES)
            push = _parse_reply(body, question)
        except HTTPException as refusal:
            if refusal.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                self._refuse_oversized(node, request)
            raise
        hub = self._hub
        with hub.changed:
            self._question_for(node, request)  # it may have been withdrawn during the upload
            response = fleet_handlers.push_messages(push, hub.state)
            if not response.objects_to_push:  # Flower's only sign that it did not store the reply
                raise HTTPException(HTTPStatus.BAD_REQUEST)
            self._answered(node, question)
        return _respond(b"")

    def _authenticate(self, request: Request) -> Node:
        """From the headers alone, before any of the body is read."""
        try:
            key = b64decode(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
        except ValueError:
            key = b""
        with self._hub.changed:
            node_id = self._hub.state.get_node_id_by_public_key(key)
        if node_id is None:
            raise HTTPException(HTTPStatus.UNAUTHORIZED, headers=_HANG_UP)
        request.state.protobuf_request = ActivateNodeRequest(public_key=key)
        try:
            authenticate_node(request)
        except HTTPException as error:
            raise HTTPException(HTTPStatus.UNAUTHORIZED, headers=_HANG_UP) from error
        return Node(node_id=node_id)

    def _beat(self, node: Node) -> bytes:
        beat = SendNodeHeartbeatRequest(node=node, heartbeat_interval=wire.HEARTBEAT_S)
        with self._hub.changed:
            return fleet_handlers.send_node_heartbeat(beat, self._hub.state).SerializeToString()

    async def _await_question(self, node: Node, request: Request) -> None:
        hub = self._hub
        loop = asyncio.get_running_loop()
        hung_up = asyncio.ensure_future(request.receive())  # after the body, only that can come

        def wake() -> None:
            loop.call_soon_threadsafe(hung_up.cancel)

        try:
            with hub.changed:
                if hub.unanswered(node.node_id):
                    return
                hub.wakers[node.node_id] = wake
            await asyncio.wait([hung_up], timeout=wire.HEARTBEAT_S)
        finally:
            hung_up.cancel()
            with hub.changed:
                if hub.wakers.get(node.node_id) is wake:
                    del hub.wakers[node.node_id]

    def _question_for(self, node: Node, request: Request) -> Question:
        question = self._hub.unanswered(node.node_id)
        reply_to = request.headers.get(wire.REPLY_TO_HEADER)
        if question is None or question.message.metadata.message_id != reply_to:
            raise HTTPException(HTTPStatus.CONFLICT)
        return question

    def _refuse_oversized(self, node: Node, request: Request) -> None:
        """Answer in the site's stead, or it would send the same reply until the deadline."""
        with self._hub.changed:
            question = self._question_for(node, request)
            reply = wire.failure_reply(wire.Failure.REPLY_TOO_LARGE, question.message)
            reply.metadata.__dict__["_message_id"] = new_message_id()
            self._hub.state.store_message_res(reply)
            self._answered(node, question)

    def _answered(self, node: Node, question: Question) -> None:
        self._beat(node)
        question.answered = True
        self._hub.changed.notify_all()


async def _read(request: Request, limit: int) -> bytes:
    """The body, if its declared length is within `limit`. The server holds it to that length."""
    length = request.headers.get("content-length")
    if length is None or "transfer-encoding" in request.headers:
        raise HTTPException(HTTPStatus.LENGTH_REQUIRED, headers=_HANG_UP)
    if int(length) > limit:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, headers=_HANG_UP)
    chunks = []
    try:
        async with asyncio.timeout(wire.STALL_S) as stall:
            async for chunk in request.stream():
                chunks.append(chunk)
                stall.reschedule(asyncio.get_running_loop().time() + wire.STALL_S)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, headers=_HANG_UP) from error
    return b"".join(chunks)


def _parse_reply(body: bytes, question: Question) -> PushMessagesRequest:
    """Only the payload or the error code is the site's word; the rest follows from the request."""
    try:
        push = PushMessagesRequest.FromString(body)
        [reply] = push.messages_list
        sent = message_from_proto(reply)
        size = len(wire.unwrap(sent)) if sent.has_content() else 0
    except (DecodeError, ValueError, TypeError) as error:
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
