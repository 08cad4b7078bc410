"""The site's side: an installed Flower ClientApp. No code ever comes from the coordinator."""

import logging
from collections.abc import Callable

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from sitecal_shared.protocol.flower.wire import Failure, failure_reply, unwrap, wrap

log = logging.getLogger(__name__)


def client_app(handle: Callable[[bytes], bytes]) -> ClientApp:
    app = ClientApp()

    @app.query()
    def _(message: Message, context: Context) -> Message:
        return Message(wrap(handle(unwrap(message))), reply_to=message)

    return app


def answer(app: ClientApp, request: Message) -> Message:
    """An exception may name a patient, so it is logged here and only a fixed code goes back."""
    context = Context(request.metadata.run_id, request.metadata.dst_node_id, {}, RecordDict(), {})
    try:
        return app(request, context)
    except Exception:
        log.exception("Could not answer the coordinator's request.")
        return failure_reply(Failure.HANDLER, request)
