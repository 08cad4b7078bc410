"""What both ends agree on: the Fleet routes in use, and how bytes sit in a Flower message."""

from collections.abc import Iterator
from enum import IntEnum
from typing import cast

from flwr.app import ConfigRecord, Error, Message, RecordDict
from flwr.common.serde import message_to_proto
from flwr.common.serde_utils import metadata_to_proto
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.message_pb2 import Message as MessageProto

from sitecal_shared.errors import SitecalError

PULL = "/v1/fleet/pull-messages"
PUSH = "/v1/fleet/push-messages"
HEARTBEAT = "/v1/fleet/send-node-heartbeat"

# These two headers let either end turn a message down without reading its body.
METADATA_HEADER = "sitecal-metadata"
REPLY_TO_HEADER = "sitecal-reply-to"
PROBE_HEADER = "sitecal-probe"  # on a heartbeat: check the key, but do not count the site present
KEY_KNOWN_HEADER = "sitecal-key-known"  # on a 401: the key is enrolled, so the fault is elsewhere

ENVELOPE_BYTES = 1024  # the most that Flower's framing adds to a payload
MAX_PAYLOAD_BYTES = 2_000_000_000  # Protocol Buffers stop at 2 GiB
PIECE_BYTES = 2**18
HEARTBEAT_S = 10.0  # the shortest that Flower accepts; a site is absent after twice this
STALL_S = 60.0  # a transfer that makes no progress for this long is dropped


class Failure(IntEnum):
    """All that the coordinator learns of why there is no reply. Flower's own codes are lower."""

    HANDLER = 100
    REQUEST_TOO_LARGE = 101
    REPLY_TOO_LARGE = 102


def failure_reply(failure: Failure, request: Message) -> Message:
    return Message(Error(int(failure), ""), reply_to=request)


def wrap(payload: bytes) -> RecordDict:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise SitecalError(
            f"A message of {len(payload):,} bytes is over the limit of {MAX_PAYLOAD_BYTES:,}. "
            "Use a smaller model."
        )
    return RecordDict({"sitecal": ConfigRecord({"payload": payload})})


def unwrap(message: Message) -> bytes:
    """Of a message that `wrap` filled, or that passed `payload_of`."""
    return cast(bytes, message.content.config_records["sitecal"]["payload"])


def payload_of(message: MessageProto) -> bytes:
    """Raises ValueError for any other content, some of which would break Flower's own decoder."""
    [record] = message.content.items
    [entry] = record.config_record.items
    found = record.key, entry.key, entry.value.WhichOneof("value")
    if found != ("sitecal", "payload", "bytes") or message.HasField("error"):
        raise ValueError("the message holds no payload")
    return entry.value.bytes


def pieces(body: bytes) -> Iterator[bytes]:
    """Written whole, a body would have to cross within one timeout, however slow the line."""
    for start in range(0, len(body), PIECE_BYTES):
        yield body[start : start + PIECE_BYTES]


def encode_push(reply: Message) -> bytes:
    """Built in place: Flower's `message_to_proto` copies the payload at each level of nesting."""
    push = PushMessagesRequest()
    if reply.has_error():
        push.messages_list.append(message_to_proto(reply))
    else:
        message = push.messages_list.add(metadata=metadata_to_proto(reply.metadata))
        record = message.content.items.add(key="sitecal").config_record
        record.items.add(key="payload").value.bytes = unwrap(reply)
    return push.SerializeToString()
