"""The SuperLink's state, in memory, shared by its Fleet routes and the ServerApp's Grid."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import cast

from flwr.app import Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.supercore.constant import (
    FLWR_IN_MEMORY_DB_NAME,
    NOOP_FEDERATION_ID,
    NodeStatus,
    TaskType,
)
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run
from flwr.superlink.federation import NoOpFederationManager

from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.flower.keys import NodeKeys
from sitecal_shared.protocol.flower.wire import HEARTBEAT_S


@dataclass
class Question:
    """The one request that a node has been asked."""

    message: Message
    reply_limit: int
    answered: bool = False


def new_message_id() -> str:
    """Random, in the form of Flower's content hashes. TLS already guards the content."""
    return secrets.token_hex(32)


class Hub:
    """Hold `changed` to touch `state` or `questions`: Flower takes its locks in several orders."""

    def __init__(self, keys: NodeKeys) -> None:
        self.keys = keys
        self.factory = LinkStateFactory(
            FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory()
        )
        self.state = cast(InMemoryLinkState, self.factory.state())
        self.changed = threading.Condition()
        self.node_ids: dict[str, int] = {}
        self.last_seen: dict[str, datetime] = {}
        self.questions: dict[int, Question] = {}
        self.wakers: dict[int, Callable[[], object]] = {}  # of each node's newest waiting pull

    def node_id(self, site: str) -> int:
        """A node stands for a site and not for a key, so that a request outlasts a renewal."""
        with self.changed:
            if site not in self.node_ids:
                if site not in self.keys.standing():
                    raise SitecalError(
                        f"The coordinator holds no key for site {site!r}. Enrol it first."
                    )
                node_id = self.state.create_node(
                    NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, site.encode(), HEARTBEAT_S
                )
                # Flower queues messages for an offline node, but not for one never activated.
                self.state.activate_node(node_id, HEARTBEAT_S)
                self.state.deactivate_node(node_id)
                self.node_ids[site] = node_id
            return self.node_ids[site]

    def heard_from(self, site: str) -> None:
        with self.changed:
            self.last_seen[site] = datetime.now(UTC)

    def present(self) -> list[str]:
        standing = self.keys.standing()
        with self.changed:
            online = {n.node_id for n in self.state.get_node_info(statuses=[NodeStatus.ONLINE])}
            return sorted(
                s for s, node in self.node_ids.items() if node in online and standing.get(s)
            )

    @contextmanager
    def running(self) -> Iterator[Run]:
        """A run with no app bundle: both sides have their app installed."""
        with self.changed:
            run_id = self.state.create_run(
                None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
            )
            task_id = cast(int, self.state.get_run_info(run_ids=[run_id])[0].primary_task_id)
            self.state.claim_task(task_id)
            self.state.activate_task(task_id)
            # The task's lease tells a SuperLink that its ServerApp died. Here they are one
            # process, and it could only end a healthy run after a long step or a suspend.
            del self.state.task_token_to_task_id[self.state.task_token_store.pop(task_id).token]
            [run] = self.state.get_run_info(run_ids=[run_id])
        try:
            yield run
        finally:
            with self.changed:
                self.state.stop_run(run_id)

    def ask(self, message: Message, reply_limit: int) -> str:
        metadata = message.metadata
        with self.changed:
            self.state.object_store.preregister(
                metadata.run_id, ObjectTree(object_id=metadata.message_id)
            )
            if self.state.store_message_ins(message) is None:
                raise RuntimeError(f"Flower refused the request {metadata}")
            self.questions[metadata.dst_node_id] = Question(message, reply_limit)
            if wake := self.wakers.get(metadata.dst_node_id):
                wake()
        return metadata.message_id

    def unanswered(self, node_id: int) -> Question | None:
        with self.changed:
            question = self.questions.get(node_id)
            return question if question and not question.answered else None

    def withdraw(self, run_id: int) -> None:
        """Forget every request and reply, so that memory does not grow with the rounds."""
        with self.changed:
            self.questions.clear()
            self.state.cleanup_run(run_id)
