import pytest

from sitecal.cli.main import app
from sitecal_shared.errors import SitecalError
from tests.limit_inputs import PAST

# These take seconds to write or to read, so only the benchmark runs them.
COSTLY = {"rows-csv", "rows-parquet", "rows-empty", "unpacked-zip", "unpacked-xlsx", "width-table"}
COSTLY |= {"grid", "weights"}


@pytest.mark.parametrize("name", [name for name in PAST if name not in COSTLY])
def test_the_command_names_the_limit_that_its_input_is_past(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    write, limit = PAST[name]
    with pytest.raises(SitecalError) as refusal:
        app([*write(tmp_path), "--out=out"])
    assert limit in " ".join(f"{refusal.value} {capsys.readouterr().err}".split())
