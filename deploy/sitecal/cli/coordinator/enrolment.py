"""The coordinator's commands to set itself up, and to let hospitals in and out."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sitecal.cli import options
from sitecal.cli.console import say, warn
from sitecal.cli.coordinator.auditing import note

if TYPE_CHECKING:
    from sitecal_server.folder import CoordinatorFolder
    from sitecal_shared.identity.institution import Institution

app = typer.Typer()


def _pem(text: str) -> Any:
    panel = "Your institution's certificate, in place of sitecal's own authority"
    return typer.Option(help=text, metavar="PEM", rich_help_panel=panel, show_default=False)


Certificate = Annotated[Path | None, _pem("The server's certificate.")]
Key = Annotated[Path | None, _pem("Its private key.")]
Chain = Annotated[Path | None, _pem("The certificates above it, the root included.")]
Site = Annotated[str, typer.Argument(help="The hospital's name, as reports will show it.")]


@app.command()
def init(
    folder: options.CoordinatorDir,
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="What hospitals will dial.")],
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Where to accept their calls.",
            show_default="that port, on every interface unless the address is loopback",
        ),
    ] = None,
    certificate: Certificate = None,
    key: Key = None,
    chain: Chain = None,
) -> None:
    """Make a coordinator's folder and its TLS certificate."""
    from sitecal_server.enrolment.setup import init_coordinator
    from sitecal_server.folder import CoordinatorFolder

    coordinator = CoordinatorFolder(folder)
    institution = _institution(certificate, key, chain)
    init_coordinator(coordinator, address, listen=listen, institution=institution)
    settings = coordinator.settings()
    say(f"Made {folder}. Sites will dial {settings.address}; it will listen on {settings.listen}.")
    _show_tls(coordinator)
    say("Next: sitecal coordinator run, and sitecal coordinator invite for each hospital")


@app.command()
def invite(
    name: Site,
    folder: options.CoordinatorDir,
    out: Annotated[Path, typer.Option(help="A new file, to send to that hospital.")],
    days: Annotated[float, typer.Option(help="How long it can be used.")] = 7,
) -> None:
    """Write an invitation that one hospital can use once."""
    from sitecal_server.enrolment import inviting
    from sitecal_server.folder import CoordinatorFolder

    coordinator = CoordinatorFolder(folder)
    invitation = inviting.invite(coordinator, name, out, days=days)
    note(folder, "invite", repr(invitation.site))
    say(f"{out} lets {invitation.site!r} join once, until {invitation.expires:%Y-%m-%d %H:%M} UTC.")
    say("Whoever holds it can join under that name, so send it as you would a password.")
    _show_tls(coordinator)


@app.command()
def revoke(name: Site, folder: options.CoordinatorDir) -> None:
    """Shut a hospital out at once, and withdraw its open invitation."""
    from sitecal_server.enrolment.registry import Registry
    from sitecal_server.folder import CoordinatorFolder

    with closing(Registry(CoordinatorFolder(folder))) as registry:
        revoked = registry.revoke(name)
    say(f"{revoked!r} can no longer call or join, until it is invited again.")
    note(folder, "revoke", repr(revoked))


@app.command()
def renew(
    folder: options.CoordinatorDir,
    new_authority: Annotated[
        bool,
        typer.Option(
            "--new-authority", help="Replace the authority too. Every site must then trust it."
        ),
    ] = False,
    certificate: Certificate = None,
    key: Key = None,
    chain: Chain = None,
) -> None:
    """Replace the TLS certificate. A running coordinator needs no restart."""
    from sitecal_server.enrolment.setup import renew_tls
    from sitecal_server.folder import CoordinatorFolder

    coordinator = CoordinatorFolder(folder)
    institution = _institution(certificate, key, chain)
    renew_tls(coordinator, institution=institution, new_authority=new_authority)
    note(folder, "renew", "The authority." if new_authority else "The TLS certificate.")
    _show_tls(coordinator)
    if new_authority:
        warn(
            f"Send {coordinator.tls_files.ca_certificate} to every site, and read its fingerprint "
            "to them. None can connect anew until it has run sitecal site trust. "
            "Open invitations are withdrawn."
        )


def _institution(
    certificate: Path | None, key: Path | None, chain: Path | None
) -> "Institution | None":
    from sitecal_shared.identity.institution import Institution

    if certificate and key:
        return Institution(certificate, key, chain)
    if certificate or key or chain:
        raise typer.BadParameter("give both", param_hint="--certificate and --key")
    return None


def _show_tls(folder: "CoordinatorFolder") -> None:
    from sitecal_server.enrolment.expiry import expiry_warnings, tls_expiry
    from sitecal_shared.identity.certificates import authority_fingerprint, read_authority

    say(f"The TLS certificate lasts until {tls_expiry(folder):%Y-%m-%d}.")
    say(f"Its authority: {authority_fingerprint(read_authority(folder.tls_files.ca_certificate))}")
    for warning in expiry_warnings(folder):
        warn(warning)
