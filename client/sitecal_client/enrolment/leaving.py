"""`sitecal site leave`."""

from contextlib import suppress

from sitecal_client.enrolment.calls import TurnedDown, send
from sitecal_client.enrolment.keys import discard_new_keys
from sitecal_client.enrolment.record import (
    Enrolment,
    coordinator_address,
    load_enrolment,
    one_at_a_time,
    save_enrolment,
)
from sitecal_client.enrolment.settings import changed_settings, save_settings
from sitecal_client.folder import SiteFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.certificates import read_authority
from sitecal_shared.identity.enrolment import Leave, Reason
from sitecal_shared.identity.node_key import load_node_key, public_text, successor


def leave(folder: SiteFolder) -> str | None:
    """Leave here first, then tell the coordinator. Returns why it was not told, if it was not."""
    folder.settings()  # or a wrong --dir would gain a lock file
    with one_at_a_time(folder):
        enrolment = load_enrolment(folder)
        if enrolment.left and folder.settings().coordinator is None:
            address = enrolment.left
        else:
            address = coordinator_address(folder)
            enrolment = Enrolment(left=address, untold=_notices(folder))
            save_enrolment(folder, enrolment)
        save_settings(folder, changed_settings(folder, {"coordinator": None}))
        folder.node_key.unlink(missing_ok=True)
        discard_new_keys(folder)
        if enrolment.untold is None:
            return None
        try:
            _tell(folder, address, enrolment.untold)
        except SitecalError as error:
            return str(error)
        save_enrolment(folder, Enrolment(left=address))
    return None


def _notices(folder: SiteFolder) -> tuple[Leave, ...]:
    """After an interrupted renewal, either of two keys may be the enrolled one."""
    notices = []
    for path in (folder.node_key, successor(folder.node_key)):
        with suppress(SitecalError):
            key = load_node_key(path)
            notices.append(Leave(node_key=public_text(key.public_key())).signed([key]))
    return tuple(notices)


def _tell(folder: SiteFolder, address: str, notices: tuple[Leave, ...]) -> None:
    for notice in notices:
        try:
            send(folder, notice, address=address, authority=read_authority(folder.ca_certificate))
        except TurnedDown as refusal:
            if refusal.reason is not Reason.UNKNOWN_KEY:
                raise
        else:
            return
    raise SitecalError("This site had no key that the coordinator knows.")
