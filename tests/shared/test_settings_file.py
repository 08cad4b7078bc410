import pytest

from sitecal_client.folder import SiteSettings
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings_file import parse_assignments, read_toml, validated


def site(folder, content):
    (folder / "site.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return validated(SiteSettings, read_toml(folder / "site.toml"), source="site.toml")


def test_a_file_from_notepad(tmp_path):
    settings = site(tmp_path, "\ufeffname = \"Évry\"\r\ncases = 'C:\\new\\table.csv'\r\n")
    assert (settings.name, str(settings.cases)) == ("Évry", r"C:\new\table.csv")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('name = "A"\ncases = "C:\\new\\table.csv"', "cases reads as .*Write the path with /"),
        ('name = "A"\ncases = "C:\\data\\cases.csv"', "line 2.*cases = .*/ in paths"),
        ('papillär = "PRCC"', "papillär.*key needs those quotes too"),
        ("name = “A”", "“A”.*straight quotes"),
        ('name\u00a0= "A"', r"name\\xa0="),
        ('name = "A"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_what_windows_and_word_processors_do_is_named(tmp_path, content, cause):
    with pytest.raises(SitecalError, match=cause):
        site(tmp_path, content)


def test_a_pasted_assignment_loses_its_curly_quotes():
    assert parse_assignments(["name=“Our study”"]) == {"name": "Our study"}
