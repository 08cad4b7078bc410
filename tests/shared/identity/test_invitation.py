import json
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
        site="Hôpital Nord",
        address="coordinator.example:8443",
        expires=datetime(2030, 1, 1, tzinfo=UTC),
        secret="ab" * 32,
        authority=create_authority(folder, ["localhost"]).ca_certificate.read_text(),
    )
    save_invitation(folder / "invitation", invitation)
    return invitation, (folder / "invitation").read_bytes(), folder / "copy"


def test_an_invitation_survives_a_windows_editor(saved):
    invitation, content, copy = saved
    copy.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    assert load_invitation(copy) == invitation


@given(st.data())
def test_a_changed_or_cut_invitation_is_refused_or_means_the_same(saved, data):
    invitation, content, copy = saved
    at = data.draw(st.integers(0, len(content) - 1))
    rest = data.draw(st.sampled_from([content[at + 1 :], b""]))
    copy.write_bytes(content[:at] + data.draw(st.binary(max_size=2)) + rest)
    try:
        assert load_invitation(copy) == invitation
    except SitecalError as error:
        assert "is damaged" in str(error)
        assert invitation.secret not in str(error)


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
