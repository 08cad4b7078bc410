import json
import textwrap
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import Address, parse_address
from sitecal_shared.identity.invitation import Invitation, load_invitation, save_invitation
from sitecal_shared.identity.tls import create_authority


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("invitation")
    invitation = Invitation(
        site='Hôpital > "Nord" | {1}',
        address="coordinator.example:8443",
        expires=datetime(2030, 1, 1, tzinfo=UTC),
        secret="ab" * 32,
        authority=create_authority(folder, ["localhost"]).ca_certificate.read_text(),
    )
    save_invitation(folder / "invitation", invitation)
    return invitation, (folder / "invitation").read_bytes(), folder / "copy"


def test_an_invitation_is_json(saved):
    invitation, content, _ = saved
    assert json.loads(content)["site"] == invitation.site


@given(
    width=st.integers(20, 80),
    quote=st.sampled_from(["", "> ", ">>", " | ", "\t", "\xa0", "\u200b"]),
    newline=st.sampled_from(["\n", "\r\n", " \n", "\n\n", " "]),
    curly=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_an_invitation_survives_the_mail(saved, width, quote, newline, curly, encoding):
    invitation, content, copy = saved
    text = content.decode()
    if curly and encoding.startswith("utf-8"):
        text = text.replace(' "', " “").replace('",', "”,")
    lines = (quote + part for line in text.splitlines() for part in textwrap.wrap(line, width))
    mail = f"Chère collègue {{name}},\n{newline.join(lines)}\n-- \nRegards }}\n"
    copy.write_bytes(mail.encode(encoding, errors="ignore"))
    assert load_invitation(copy) == invitation


def test_a_mail_that_quotes_another_invitation_is_refused(saved):
    invitation, content, copy = saved
    copy.write_bytes(content + content[:500] + content)
    assert load_invitation(copy) == invitation
    save_invitation(copy, invitation.model_copy(update={"secret": "cd" * 32}))
    copy.write_bytes(copy.read_bytes() + content)
    with pytest.raises(SitecalError, match="holds several invitations"):
        load_invitation(copy)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[:-40], "is cut off"),
        (lambda content: content[40:], "has lost its beginning"),
        (lambda content: content.replace(b"8443", b"443"), "is damaged"),
    ],
)
def test_a_changed_or_cut_invitation_is_refused(saved, change, cause):
    _, content, copy = saved
    copy.write_bytes(change(content))
    with pytest.raises(SitecalError, match=cause):
        load_invitation(copy)


@pytest.mark.parametrize(
    "content", [b"", b"[" * 30_000, b"7", b"\xff\x00", json.dumps([]).encode()]
)
def test_another_file_is_no_invitation(saved, content):
    copy = saved[2]
    copy.write_bytes(content)
    with pytest.raises(SitecalError, match="not an invitation"):
        load_invitation(copy)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(10**11)  # sparse
    with pytest.raises(SitecalError, match="not an invitation"):
        load_invitation(tmp_path / "huge")


@given(st.ip_addresses().map(str) | st.just("a-b.example"), st.integers(1, 65535))
def test_an_address_reads_back(host, port):
    assert parse_address(str(Address(host, port))) == (host, port)


@pytest.mark.parametrize(
    "text", ["host", "host:0", "host:65536", "https://host:1", "::1:80", "u@host:1", "h:1/x", ":1"]
)
def test_a_wrong_address_is_refused(text):
    with pytest.raises(SitecalError, match="host:port"):
        parse_address(text)
