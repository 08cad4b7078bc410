from sitecal_client.worklist.app import create_worklist
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.serving import serving
from sitecal_shared.web.settings import WebSettings
from tests.small_study import site_folders
from tests.web import PASSWORD, Person


def test_it_starts_without_its_databases_and_opens_them_once_it_can(cohort, tmp_path):
    folder = site_folders(cohort, tmp_path, only=["Outpost"])["Outpost"]
    damaged = [folder.root / name for name in ("accounts.sqlite", "daily.db")]
    for path in damaged:
        path.write_bytes(b"not a database" * 100)
    web = create_worklist(folder)
    with serving(web, WebSettings(listen="127.0.0.1:0"), folder.root) as url:
        assert "Cannot open" in Person(url).get("/login").text
        for path in damaged:
            path.unlink()
        web.access.accounts.add("viewer", AccountRole.VIEWER, PASSWORD, by="a test")
        assert Person(url, "viewer").get("/").status_code == 200
