from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal_client.release.manifest import current_name
from tests.small_study import read_table


def test_a_day_at_the_command_line(ward, tmp_path):
    def site(command, *arguments, fails=False):
        given = ["site", command, "--dir", ward.folder.root, *arguments]
        done = CliRunner().invoke(app, [str(word) for word in given])
        assert bool(done.exit_code) == fails, done.exception
        return " ".join((done.output + str(done.exception or "")).split())

    first, sheet, export = current_name(ward.folder), tmp_path / "audit.csv", tmp_path / "out.csv"
    ward.set(watch__audit_share=1)
    ward.truth["=cmd|[bold]"] = ward.scan("@slide")
    ward.rows += [("=cmd|[bold]", "@slide"), ("waiting", "absent")]
    ward.arrive(12)
    listed = site("audit")
    assert "=cmd|[bold]" in listed
    assert "Subtype" not in listed + site("cases")
    assert "awaited, slide 'absent', patient 'waiting'" in site("cases")

    site("audit", "--out", sheet)
    assert "may hold diagnoses" in site("audit", "--out", sheet, fails=True)
    filled = read_table(sheet).assign(diagnosis=list(ward.truth.values()))
    filled[:-1].to_csv(sheet, index=False)
    assert "could be as low as" in site("audit", "--table", sheet)
    assert "13 diagnosed, 0 awaited" in site("audit", *filled.iloc[-1][["patient", "diagnosis"]])

    for _ in range(2):
        site("cases", "--out", export)
    assert {"'=cmd|[bold]", "waiting"} <= set(read_table(export)["patient"])
    assert "would be lost" in site("cases", "--out", ward.list, fails=True)

    assert "and 13 audited" in site("recalibrate")
    assert f"{first} (current)" in site("releases", "--use", first)
    assert "It is deleted" in site("forget", "=cmd|[bold]")
    assert "Drift: no alarm" in site("status")
    ward.drift_until_the_alarm()
    assert "needs 9 more diagnosed patient(s) who arrived after the alarm" in site("status")
    given = "--cases", ward.list, "--features", ward.features, "--out", tmp_path / "hand.csv"
    assert "suspended" in site("predict", *given)
