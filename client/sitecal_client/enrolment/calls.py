"""Sending an enrolment message, by way of the ledger."""

from contextlib import closing
from http import HTTPStatus

from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import Disclosure, Ledger
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.channel import Channel, Unreachable, small_body
from sitecal_shared.identity.enrolment import MAX_MESSAGE_BYTES, Join, Leave, Message, Reason, Renew

_STALL_S = 45.0  # longer than the coordinator waits for its database

_WHAT = {
    Join: "A request to join the coordinator at {address}: this site's name, its two public keys, "
    "their signatures, and the invitation's secret, which is not repeated here",
    Renew: "A request to renew this site's keys at {address}: two new public keys, the old node "
    "key's public half, and their signatures",
    Leave: "Notice to the coordinator at {address} that this site leaves: its public node key and "
    "a signature",
}
_ASK_AGAIN = "Ask the coordinator for a new invitation."
_WHY = {
    Reason.UNKNOWN_INVITATION: f"it did not issue this invitation. {_ASK_AGAIN}",
    Reason.USED: "this invitation has been used. If not by this hospital, tell the coordinator at "
    "once, so that it revokes whoever did. Each invitation works once.",
    Reason.EXPIRED: f"this invitation has expired. {_ASK_AGAIN}",
    Reason.WITHDRAWN: f"this invitation was revoked, or replaced by a later one. {_ASK_AGAIN}",
    Reason.UNKNOWN_KEY: f"this site's key is unknown, or was revoked or replaced. {_ASK_AGAIN}",
    Reason.KEY_TAKEN: "it has seen these keys before. Run this again, which makes new ones.",
    Reason.MALFORMED: "it could not read the message. Check that both have the same sitecal.",
    Reason.TOO_MANY_ATTEMPTS: "too many attempts from this address failed. Wait ten minutes.",
}


class TurnedDown(SitecalError):
    def __init__(self, address: str, reason: Reason) -> None:
        super().__init__(f"The coordinator at {address} refused: {_WHY[reason]}")
        self.reason = reason


def send(folder: SiteFolder, message: Message, *, address: str, authority: str) -> None:
    """Any error but TurnedDown leaves it unknown whether the coordinator acted."""
    body = message.model_dump_json().encode()
    with closing(Channel(address, authority, stall_s=_STALL_S)) as channel:
        Ledger(folder.ledger).append(
            Disclosure.of(
                body,
                what=_WHAT[type(message)].format(address=address),
                content=message.model_dump(mode="json", exclude={"secret"}),
            )
        )
        request = channel.request(message.route, body, {"content-type": "application/json"})
        try:
            with channel.send(request) as response:
                if response.status_code == HTTPStatus.OK:
                    return
                reason = small_body(response, MAX_MESSAGE_BYTES).decode(errors="replace")
                if reason in list(Reason):
                    raise TurnedDown(address, Reason(reason))
                raise Unreachable(f"it answered with HTTP status {response.status_code}")
        except Unreachable as cause:
            raise cause.explained(address) from cause
