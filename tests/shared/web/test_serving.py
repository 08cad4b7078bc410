import socket
import ssl

import pytest

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.tls import create_authority
from sitecal_shared.settings_file import validated
from sitecal_shared.web.serving import USUAL_PORTS, serving
from sitecal_shared.web.settings import WebSettings
from tests.web import Person


def test_beyond_loopback_needs_tls(toy, tmp_path):
    everywhere = serving(toy.web, WebSettings(listen="0.0.0.0:0"), tmp_path)
    with pytest.raises(SitecalError, match="without TLS"), everywhere:
        pass


@pytest.mark.usefixtures("url")  # for its accounts
def test_over_tls_the_cookie_is_secure(toy, tmp_path):
    files = create_authority(tmp_path / "tls", ["127.0.0.1"])
    settings = WebSettings(listen="127.0.0.1:0", certificate=files.server.relative_to(tmp_path))
    with serving(toy.web, settings, tmp_path) as url:
        person = Person(url, verify=ssl.create_default_context(cafile=files.ca_certificate))
        cookie = person.log_in("viewer").headers["set-cookie"]
        assert (url[:6], cookie[:7], "Secure" in cookie) == ("https:", "__Host-", True)
        assert person.get("/").status_code == 200
    mismatched = settings.model_copy(update={"key": files.ca_key})
    with pytest.raises(SitecalError, match="belong"), serving(toy.web, mismatched, tmp_path):
        pass


def test_only_its_own_names_are_answered(toy, tmp_path):
    settings = WebSettings(listen="127.0.0.1:0", hosts=["Worklist.example"])
    expected = {"localhost:1": 200, "[::1]:1": 200, "WORKLIST.example": 200}
    expected |= {"rebound.example": 421, "127.0.0.1.example:1": 421, "localhost.example": 421}
    with serving(toy.web, settings, tmp_path) as url:
        get = Person(url).get
        found = {host: get("/login", headers={"host": host}).status_code for host in expected}
    assert found == expected


def test_by_default_a_taken_port_is_passed_over_but_a_chosen_one_is_not(toy, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setitem(USUAL_PORTS, "worklist", port)
        with serving(toy.web, WebSettings(), tmp_path) as url:
            assert Person(url).get("/login").status_code == 200
        chosen = serving(toy.web, WebSettings(listen=f"127.0.0.1:{port}"), tmp_path)
        with pytest.raises(SitecalError, match="Cannot listen"), chosen:
            pass
    with serving(toy.web, WebSettings(), tmp_path) as url:
        assert url == f"http://127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("table", "cause"),
    [({"listen": "8480"}, "host:port"), ({"key": "k"}, "both"), ({"hosts": ["a:1"]}, "hosts")],
)
def test_wrong_settings_are_explained(table, cause):
    with pytest.raises(SitecalError, match=cause):
        validated(WebSettings, table, source="site.toml")
