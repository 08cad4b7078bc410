import os
import pty
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal_shared.errors import SitecalError
from sitecal_shared.web.access.store import Access

PASSWORD = " a phrase with spaces "


@pytest.fixture(params=["site", "coordinator"])
def user(request, tmp_path):
    (tmp_path / f"{request.param}.toml").touch()

    def run(*arguments, typed=None):
        command = [request.param, "user", *arguments, "--dir", str(tmp_path)]
        done = CliRunner().invoke(app, command, input=typed, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def test_an_account_s_life(user, tmp_path):
    assert "No accounts" in user("list")
    user("add", "Zoë [b]", "--role", "Administrator", typed=f"{PASSWORD}\r\n")
    access = Access(tmp_path)
    session = access.sessions.log_in("zoë [b]", PASSWORD, "here")
    secret = user("token", "Zoë [b]").strip()
    token = access.tokens.user(secret)
    assert user("list").startswith(f"Zoë [b]: administrator\n  token {token.token_id}: viewer")
    user("revoke-token", token.token_id)
    user("role", "Zoë [b]", "pathologist")
    assert (access.tokens.user(secret), access.sessions.user(session)) == (None, None)
    user("password", "Zoë [b]", typed="something else again\n")
    session = access.sessions.log_in("Zoë [b]", "something else again", "here")
    assert access.sessions.user(session).role == "pathologist"
    user("remove", "Zoë [b]")
    assert access.accounts.all() == []
    assert sum("(command line)" in entry.who for entry in access.log.page().entries) == 6


@pytest.mark.parametrize("user", ["site"], indirect=True)
def test_mistakes_name_their_cause(user, tmp_path):
    user("add", "ada", typed=PASSWORD)
    for arguments, typed, cause in [
        (["add", "ADA"], PASSWORD, "already"),
        (["add", "bo"], "", "12 to 256"),
        (["add", "ada (token 1)"], PASSWORD, "brackets"),
        (["add", "a\nb"], PASSWORD, "printable"),
        (["remove", "bo"], None, "no account"),
        (["token", "ada", "--days", "0"], None, "1 to 366"),
        (["revoke-token", "0"], None, "No token"),
    ]:
        with pytest.raises(SitecalError, match=cause):
            user(*arguments, typed=typed)
    (tmp_path / "site.toml").unlink()
    with pytest.raises(SitecalError, match="not a site's folder"):
        user("list")


def test_a_terminal_asks_twice_and_never_shows_the_password(tmp_path):
    (tmp_path / "site.toml").touch()
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "sitecal", "site", "user", "add", "ada", "--dir", tmp_path]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with (
        subprocess.Popen(command, start_new_session=True, **streams),
        os.fdopen(ours, "r+b", 0) as tty,
    ):
        os.close(theirs)
        shown = b""
        for prompt in (b"New password: ", b"confirmation: ", b"Added ada"):
            while prompt not in shown:
                shown += tty.read(100)
            if prompt.endswith(b": "):
                tty.write(f"{PASSWORD}\n".encode())
    assert PASSWORD.encode() not in shown
    assert Access(tmp_path).sessions.log_in("ada", PASSWORD, "here")
