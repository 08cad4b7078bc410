"""The coordinator's side: a Flower ServerApp on a Grid in the SuperLink's own process."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from flwr.app import Context, Message, MessageType, Metadata, RecordDict
from flwr.app.message.message import make_message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid, ServerApp
from flwr.superlink.grid import InMemoryGrid

from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.flower.hub import Hub, new_message_id
from sitecal_shared.protocol.flower.wire import Failure, unwrap, wrap

T = TypeVar("T")

_TTL_S = 1e9  # a request is withdrawn at the caller's deadline; it never expires

_CAUSES: dict[int, str] = {
    Failure.REQUEST_TOO_LARGE: "refused a request larger than its study needs. "
    "Check that it has the same study and version of sitecal.",
    Failure.REPLY_TOO_LARGE: "sent a reply larger than the study needs. "
    "Check that it has the same study and version of sitecal.",
}
_UNTOLD = "could not answer. The cause stays in that site's own log: ask its operator."


class SiteGrid(InMemoryGrid):
    """Flower's in-process Grid, addressed by site name and woken by replies instead of polling."""

    def __init__(self, hub: Hub) -> None:
        super().__init__(hub.factory)
        self._hub = hub
        self.reply_limit = 0

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._hub.ask(message, self.reply_limit) for message in messages]

    def ask(self, site: str, payload: bytes) -> None:
        # Explicit metadata, since `Message(...)` reads an identity that is global to the process.
        metadata = Metadata(
            run_id=self.run.run_id,
            message_id=new_message_id(),
            src_node_id=SUPERLINK_NODE_ID,
            dst_node_id=self._hub.node_id(site),
            reply_to_message_id="",
            group_id="",
            created_at=time.time(),
            ttl=_TTL_S,
            message_type=MessageType.QUERY,
        )
        self.push_messages([make_message(metadata, wrap(payload))])

    def collect(self, sites: Iterable[str], timeout_s: float) -> dict[str, bytes]:
        """The replies that have come from `sites`, waiting at most `timeout_s` for the first."""
        hub = self._hub
        replies = {}
        with hub.changed:
            asked = {site: hub.questions[hub.node_ids[site]] for site in sites}
            hub.changed.wait_for(lambda: any(q.answered for q in asked.values()), timeout_s)
            for site, question in asked.items():
                if not question.answered:
                    continue
                [reply] = self.pull_messages([question.message.metadata.message_id])
                if reply.has_content():
                    replies[site] = unwrap(reply)
                elif reply.metadata.src_node_id == SUPERLINK_NODE_ID:
                    # Flower drops the reply of a node that has since gone offline.
                    self.ask(site, unwrap(question.message))
                else:
                    raise SitecalError(f"Site {site!r} {_CAUSES.get(reply.error.code, _UNTOLD)}")
        return replies

    def withdraw(self) -> None:
        self._hub.withdraw(self.run.run_id)


def run_server_app(hub: Hub, main: Callable[[SiteGrid], T]) -> T:
    app = ServerApp()
    results: list[T] = []

    @app.main()
    def _(grid: Grid, context: Context) -> None:
        results.append(main(cast(SiteGrid, grid)))

    with hub.running() as run:
        grid = SiteGrid(hub)
        with hub.changed:
            grid.set_run(run)
        app(grid, Context(run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {}))
    return results[0]
