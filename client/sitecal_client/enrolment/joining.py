"""`sitecal site join`."""

import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sitecal_client.cases.columns import Columns
from sitecal_client.enrolment.calls import send
from sitecal_client.enrolment.keys import adopt, new_keys
from sitecal_client.enrolment.record import (
    Enrolment,
    load_enrolment,
    one_at_a_time,
    save_enrolment,
)
from sitecal_client.enrolment.settings import changed_settings, save_settings
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.certificates import read_authority
from sitecal_shared.identity.enrolment import Join
from sitecal_shared.identity.invitation import Invitation, load_invitation, secret_hash
from sitecal_shared.identity.node_key import successor
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.text import fold

SPLIT_KEY_BYTES = 32


def join(
    folder: SiteFolder,
    invitation_file: Path,
    *,
    cases: Path | None = None,
    features: Path | None = None,
    slides: Path | None = None,
    columns: Columns | None = None,
    new_split_key: bool = False,
) -> SiteSettings:
    """Enrol, or finish doing so. A folder that is a site's already keeps all but its keys."""
    invitation = load_invitation(invitation_file)
    changes = {
        "name": invitation.site,
        **_paths(folder, cases=cases, features=features, slides=slides),
        **({"columns": named} if (named := _named(columns)) else {}),
        "coordinator": {"address": invitation.address},
    }
    folder.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with one_at_a_time(folder):
        _require_same_site(folder, invitation)
        _require_split_key_or_consent(folder, new_split_key)
        settings = changed_settings(folder, changes)
        if _has_joined_by(folder, invitation):
            save_settings(folder, settings)
            _make_split_key(folder)
        else:
            _enrol(folder, invitation, settings)
    return folder.settings()


def _enrol(folder: SiteFolder, invitation: Invitation, settings: str) -> None:
    with new_keys(folder) as keys:
        message = Join(
            site=invitation.site,
            secret=invitation.secret,
            node_key=keys.public_node_key,
            identity=keys.public_identity,
        ).signed([keys.node, keys.identity])
        send(folder, message, address=invitation.address, authority=invitation.authority)
        _make_split_key(folder)
        write_bytes(folder.ca_certificate, invitation.authority.encode())
        adopt(folder)
        save_settings(folder, settings)
        joined = Enrolment(
            invitation=secret_hash(invitation.secret), keys_accepted=datetime.now(UTC)
        )
        save_enrolment(folder, joined)


def _paths(folder: SiteFolder, **given: Path | None) -> dict[str, str]:
    for option, path in given.items():
        if path and not path.exists():
            raise SitecalError(f"{path} does not exist. Check --{option}.")
    if not folder.settings_file.exists() and not given["cases"]:
        raise SitecalError(
            f"{folder.root} is a new site's folder. Give --cases, and any --features."
        )
    return {option: str(path.absolute()) for option, path in given.items() if path}


def _named(columns: Columns | None) -> dict[str, Any]:
    return columns.model_dump(exclude_defaults=True) if columns else {}


def _require_same_site(folder: SiteFolder, invitation: Invitation) -> None:
    if not folder.settings_file.exists():
        return
    settings = folder.settings()
    if fold(settings.name) != fold(invitation.site):
        raise SitecalError(
            f"{folder.root} belongs to site {settings.name!r}, and the invitation is for "
            f"{invitation.site!r}. To join under that name, give --dir a new folder. To rejoin "
            f"here, ask for an invitation for {settings.name!r}."
        )
    if (
        settings.coordinator
        and settings.coordinator.address != invitation.address
        and folder.ca_certificate.exists()
        and read_authority(folder.ca_certificate) != invitation.authority
    ):
        raise SitecalError(
            f"{folder.root} is enrolled with another coordinator, {settings.coordinator.address}. "
            "Give --dir a new folder, or first run: sitecal site leave"
        )


def _require_split_key_or_consent(folder: SiteFolder, consent: bool) -> None:
    if folder.studies() and not folder.split_key_file.exists() and not consent:
        raise SitecalError(
            f"{folder.split_key_file} is missing. Restore it from a backup: a new one would move "
            "patients between splits. If there is no backup, add --new-split-key."
        )


def _make_split_key(folder: SiteFolder) -> None:
    if not folder.split_key_file.exists():
        write_bytes(folder.split_key_file, secrets.token_bytes(SPLIT_KEY_BYTES), secret=True)


def _has_joined_by(folder: SiteFolder, invitation: Invitation) -> bool:
    return (
        load_enrolment(folder).invitation == secret_hash(invitation.secret)
        and all(path.exists() for path in (folder.node_key, folder.identity, folder.ca_certificate))
        and not successor(folder.node_key).exists()
    )
