"""How the access log points to a case. It cannot be erased, so it must name no patient."""

import hmac
import re

from sqlalchemy import select

from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import cases

_REFERENCE = re.compile(r"case (\d{1,18})-[0-9a-f]{8}")


def reference(store: Store, case_id: int, patient: str) -> str:
    """A forgotten patient's number can pass to the next one, so a keyed check goes with it."""
    # UTF-8 never contains 0xfe, so this is no patient's split.
    message = b"\xfe" + f"access {case_id} {patient}".encode()
    return f"case {case_id}-{hmac.digest(store.folder.split_key(), message, 'sha256')[:4].hex()}"


def resolve(store: Store, target: str) -> str:
    """With the patient's id, for as long as the site knows them."""
    if not (found := _REFERENCE.fullmatch(target)):
        return target
    case_id = int(found[1])
    with store.reading() as connection:
        patient = connection.scalar(select(cases.c.patient).filter_by(id=case_id))
    if patient is not None and reference(store, case_id, patient) == target:
        return f"{patient} ({target})"
    return f"a forgotten patient ({target})"
