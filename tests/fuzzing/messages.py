"""The readers of messages. Each gives valid messages, and a check that any bytes must pass.

Calls that would cross a network are made in this process.
"""

import asyncio
import hashlib
from base64 import b64encode
from contextlib import closing, suppress
from unittest.mock import patch

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from flwr.app import Message, Metadata
from flwr.app.message.message import make_message
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request

from sitecal_client import site as site_module
from sitecal_client.enrolment import calls
from sitecal_client.folder import SiteFolder
from sitecal_server.asking import reading
from sitecal_server.enrolment import routes
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.channel import Unreachable
from sitecal_shared.identity.enrolment import Join, Leave, Refused, Renew
from sitecal_shared.identity.node_key import (
    create_node_key,
    load_node_key,
    new_node_key,
    public_text,
)
from sitecal_shared.identity.tls import create_authority
from sitecal_shared.protocol import publication, statuses
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.flower import wire
from sitecal_shared.protocol.flower.callers import ADMIT
from sitecal_shared.protocol.flower.client_app import answer, client_app
from sitecal_shared.protocol.flower.fleet import fleet_routes
from sitecal_shared.protocol.flower.hub import Hub, new_message_id
from sitecal_shared.protocol.flower.keys import FixedKeys
from sitecal_shared.protocol.flower.node import Node, RequestTooLarge
from sitecal_shared.protocol.flower.server_app import run_server_app
from sitecal_shared.protocol.wire import Reply, unpack
from tests.fuzzing.recording import SITE, recorded

LIMIT = 64
_NOWHERE = "localhost:1"  # never dialled
_APART = b"\n--\n"


def requests(folder):
    def check(message):
        try:
            site_module._read(message)
        except Refusal as refusal:
            assert refusal.fault is Fault.MALFORMED

    short = {
        m.step: m.request
        for m in recorded(folder.parent, "clusters").moments
        if len(m.request) < 8000
    }
    return list(short.values()), check


def replies(folder):
    kinds = statuses.Joined, statuses.Calibrated, publication.SignedOutline, publication.Published

    def check(message):
        for kind in kinds:
            with suppress(SitecalError), reading(SITE):
                kind.model_validate(unpack(message, Reply)[0].status).model_dump_json()

    sent = (replies.get(SITE, b"") for replies in recorded(folder.parent, "clusters").replies)
    return list({len(reply): reply for reply in sent if 0 < len(reply) < 8000}.values()), check


def flower_requests(folder):
    """A site's turn: pull, answer and push. Any other exception would end its daemon."""
    app, node = client_app(lambda request: b"pong"), _node(folder)
    node._signer.sign = lambda request: None

    def check(body):
        headers = {"content-length": str(len(body)), wire.METADATA_HEADER: b64encode(body[4:])}
        node.channel._http._transport = httpx.MockTransport(
            lambda _: httpx.Response(200, headers=headers, stream=httpx.ByteStream(body))
        )
        for limit in (LIMIT, -wire.ENVELOPE_BYTES):  # the second reads the header alone
            with suppress(Unreachable):
                try:
                    request = node.pull(lambda limit=limit: limit)
                    reply = request and answer(app, request)
                except RequestTooLarge as refusal:
                    reply = refusal.reply
                if reply:
                    node.push(reply)

    pull = PullMessagesResponse(messages_list=[message_to_proto(_question())])
    return [pull.SerializeToString()], check


def flower_replies(folder):
    """A push: its key, timestamp and signature, or its body."""
    with closing(_node(folder)) as node:
        key = public_text(load_node_key(folder / "key").public_key())
        signed = node._signed(wire.PUSH, b"", {}).headers
    names = [name.encode() for name in signed if name.startswith("flwr-")]
    hub = Hub(FixedKeys({SITE: key}))
    [push] = [route.endpoint for route in fleet_routes(hub) if route.path == wire.PUSH]
    loop = asyncio.new_event_loop()

    def exchange(grid, content):
        grid.reply_limit = LIMIT
        grid.ask(SITE, b"ping")
        body, *given = content.split(_APART)
        fresh = node._signed(wire.PUSH, body, {}).headers
        fresh[wire.REPLY_TO_HEADER] = hub.questions[hub.node_id(SITE)].message.metadata.message_id
        headers = {name.lower(): value for name, value in fresh.raw}
        headers |= {name: value for name, value in zip(names, given, strict=False) if value}
        scope = {"type": "http", "path": wire.PUSH, "headers": list(headers.items())}

        async def receive():
            return {"type": "http.request", "body": body}

        with suppress(HTTPException):
            loop.run_until_complete(push(Request({**scope, "state": {ADMIT: str}}, receive)))
        with suppress(SitecalError):
            assert len(grid.collect([SITE], 0).get(SITE, b"")) <= LIMIT
        grid.withdraw()

    good = wire.encode_push(Message(wire.wrap(b"pong"), reply_to=_question()))
    failed = wire.encode_push(wire.failure_reply(wire.Failure.HANDLER, _question()))
    whole = _APART.join([good, *(signed[name.decode()].encode() for name in names)])
    return [good, failed, whole], lambda body: run_server_app(hub, lambda g: exchange(g, body))


def enrolment_requests(folder):
    """Whatever is accepted is one of the messages that were signed."""
    old, new, identity = new_node_key(), new_node_key(), Ed25519PrivateKey.generate()
    keys = {
        "node_key": public_text(new.public_key()),
        "identity": identity.public_key().public_bytes_raw().hex(),
    }
    signed = [
        Join(site=SITE, secret=hashlib.sha256().hexdigest(), **keys).signed([new, identity]),
        Renew(old_node_key=public_text(old.public_key()), **keys).signed([new, identity, old]),
        Leave(node_key=keys["node_key"]).signed([new]),
    ]

    def check(body):
        for message in signed:
            with suppress(Refused):
                assert routes._parse(type(message), body) == message

    return [message.model_dump_json().encode() for message in signed], check


def enrolment_replies(folder):
    """A status, a date and a body: to an enrolment call, and to the probe of a site's key."""
    node, key = _node(folder), new_node_key()
    notice = Leave(node_key=public_text(key.public_key())).signed([key])
    authority = (folder / "ca.crt").read_text()

    def check(content):
        status, date, body, *_ = *content.split(_APART), b"", b""

        def respond(*_):
            headers = {"content-length": str(len(body)), "date": date}
            code = (200, 401, 403)[sum(status) % 3]
            return httpx.Response(code, headers=headers, stream=httpx.ByteStream(body))

        with patch.object(httpx.HTTPTransport, "handle_request", respond):
            with suppress(Unreachable):
                node.probe()
            with suppress(SitecalError), patch.object(calls, "Ledger"):
                calls.send(SiteFolder(folder), notice, address=_NOWHERE, authority=authority)

    date = b"Fri, 01 Jan 2027 12:00:00 GMT"
    return [_APART.join([status, date, b"expired"]) for status in (b"0", b"1", b"2")], check


def _node(folder):
    create_node_key(folder / "key")
    authority = create_authority(folder, ["localhost"]).ca_certificate
    return Node(_NOWHERE, authority, folder / "key")


def _question():
    metadata = Metadata(1, new_message_id(), 1, 2, "", "", 1.8e9, 1e9, "query")
    return make_message(metadata, wire.wrap(b"ping"))
