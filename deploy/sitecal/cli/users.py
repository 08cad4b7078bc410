"""The `user` commands, which a site and the coordinator both have."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sitecal.cli.console import err, say
from sitecal_shared.errors import SitecalError
from sitecal_shared.web.access.roles import AccountRole

if TYPE_CHECKING:
    from sitecal_shared.web.access.store import Access

Name = Annotated[str, typer.Argument(help="The account's name.", show_default=False)]


def user_commands(side: str) -> typer.Typer:
    """`side` is "site" or "coordinator"."""
    users = typer.Typer(help="Who may log in to the web pages.", no_args_is_help=True)
    Folder = Annotated[
        Path, typer.Option("--dir", envvar="SITECAL_DIR", help=f"The {side}'s folder.")
    ]

    def opened(folder: Path) -> tuple["Access", str]:
        """The accounts, and whom the log names."""
        from sitecal_shared.actor import actor
        from sitecal_shared.web.access.store import Access

        if not (folder / f"{side}.toml").is_file():
            raise SitecalError(f"{folder} is not a {side}'s folder: no {side}.toml. Check --dir.")
        return Access(folder), actor()

    @users.command()
    def add(
        name: Name,
        folder: Folder,
        role: Annotated[AccountRole, typer.Option(case_sensitive=False)] = AccountRole.VIEWER,
    ) -> None:
        """Add an account. Type its password when asked, or pipe it in."""
        access, by = opened(folder)
        access.accounts.add(name, role, _new_password(), by=by)
        say(f"Added {name}, with the role {role}.")

    @users.command("list")
    def list_all(folder: Folder) -> None:
        """List the accounts and their current tokens."""
        access, _ = opened(folder)
        accounts, tokens = access.accounts.all(), access.tokens.current()
        if not accounts:
            say(f"No accounts. Make one with: sitecal {side} user add NAME --role administrator")
        for account in accounts:
            say(f"{account.name}: {account.role}")
            for token in tokens:
                if token.owner == account.name:
                    say(f"  token {token.id}: {token.role}, until {token.expires:%Y-%m-%d}")

    @users.command()
    def remove(name: Name, folder: Folder) -> None:
        """Remove an account, with its sessions and tokens."""
        access, by = opened(folder)
        access.accounts.remove(name, by=by)
        say(f"Removed {name}.")

    @users.command()
    def password(name: Name, folder: Folder) -> None:
        """Set a new password, and unlock the account. Type it when asked, or pipe it in."""
        access, by = opened(folder)
        account = access.accounts.named(name)
        access.accounts.set_password(name, _new_password(), by=by)
        say(f"{account.name} has a new password, and is logged out.")

    @users.command("role")
    def set_role(
        name: Name,
        role: Annotated[AccountRole, typer.Argument(case_sensitive=False)],
        folder: Folder,
    ) -> None:
        """Change an account's role."""
        access, by = opened(folder)
        access.accounts.set_role(name, role, by=by)
        say(f"{name} has the role {role}, and is logged out.")

    @users.command("token")
    def issue_token(
        name: Name,
        folder: Folder,
        role: Annotated[
            AccountRole, typer.Option(case_sensitive=False, help="At most the account's own.")
        ] = AccountRole.VIEWER,
        days: Annotated[int, typer.Option(help="How long it lasts.")] = 90,
    ) -> None:
        """Print a new token for the JSON API. It cannot be shown again."""
        access, by = opened(folder)
        token, secret = access.tokens.issue(name, role, days=days, by=by)
        err.print(f"Token {token.id} has the role {role} until {token.expires:%Y-%m-%d}:")
        say(secret)

    @users.command()
    def revoke_token(
        token_id: Annotated[str, typer.Argument(metavar="ID", help="As `user list` shows it.")],
        folder: Folder,
    ) -> None:
        """Stop a token from working."""
        access, by = opened(folder)
        access.tokens.revoke(token_id, by=by)
        say(f"Revoked token {token_id}.")

    return users


def _new_password() -> str:
    """Never an argument, which other users and the shell's history would see."""
    if sys.stdin.isatty():
        return str(typer.prompt("New password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")
