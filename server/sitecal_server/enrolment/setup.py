"""`sitecal coordinator init` and `renew`."""

from contextlib import closing

import tomlkit
from sqlalchemy import update

from sitecal_server.enrolment.registry import Registry
from sitecal_server.enrolment.tables import INVITATIONS
from sitecal_server.folder import CoordinatorFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import Address, ip_of, parse_address
from sitecal_shared.identity.institution import Institution, install
from sitecal_shared.identity.tls import create_authority, renew_certificate
from sitecal_shared.storage.atomic import write_bytes

_SETTINGS = """\
version = 1

# What sites dial. After changing the host, run `sitecal coordinator renew`.
address = ""
# Where this machine accepts their calls.
listen = ""

[web]
# The dashboard: "loopback", "off", or host:port with a TLS certificate.
# listen = "loopback"

[monitoring]
# Nothing listens here unless it is set.
# metrics = "127.0.0.1:9464"
# health = "127.0.0.1:9466"
"""


def init_coordinator(
    folder: CoordinatorFolder,
    address: str,
    *,
    listen: str | None = None,
    institution: Institution | None = None,
) -> None:
    public = parse_address(address)
    if (ip := ip_of(public.host)) and ip.is_unspecified:
        raise SitecalError(
            f"No site can dial {public}. Give --address this machine's name or IP address."
        )
    local = parse_address(listen) if listen else _default_listen(public)
    if folder.settings_file.exists() or folder.enrolment_database.exists():
        raise SitecalError(
            f"{folder.root} is a coordinator's folder already, and sites may trust its "
            "certificate. Use another --dir, or run: sitecal coordinator renew"
        )
    if any(folder.tls.glob("[!.]*")):
        raise SitecalError(f"{folder.tls} is not empty. Move it away, or use another --dir.")
    folder.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    _certify(folder, public.host, institution, new_authority=True)
    settings = tomlkit.parse(_SETTINGS)
    settings.update(address=str(public), listen=str(local))
    write_bytes(folder.settings_file, settings.as_string().encode())
    Registry(folder).close()


def renew_tls(
    folder: CoordinatorFolder,
    *,
    institution: Institution | None = None,
    new_authority: bool = False,
) -> None:
    """A running coordinator serves the new certificate from its next connection."""
    _certify(folder, parse_address(folder.settings().address).host, institution, new_authority)
    if new_authority:
        # They carry the old authority.
        with closing(Registry(folder)) as registry, registry.writing() as database:
            still_open = INVITATIONS.c.state == "open"
            database.execute(update(INVITATIONS).where(still_open).values(state="withdrawn"))


def _certify(
    folder: CoordinatorFolder, host: str, institution: Institution | None, new_authority: bool
) -> None:
    if institution:
        install(institution, folder.tls_files, host, new_authority=new_authority)
    elif new_authority:
        create_authority(folder.tls, [host], replace=True)
    else:
        renew_certificate(folder.tls_files, [host])


def _default_listen(public: Address) -> Address:
    if public.is_loopback:
        return public
    return Address("::" if ":" in public.host else "0.0.0.0", public.port)
