from unittest import mock

from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal_client.release.manifest import current_name, load_manifest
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
    with mock.patch("sitecal.cli.site.releases.sys"):  # at a terminal, where nobody answers
        assert "cannot be undone. Erase" in site("forget", "=cmd|[bold]", fails=True)
    ward.set(watch__cases="../list.csv")
    erased = site("forget", "=cmd|[bold]")
    assert "It is deleted" in erased and str(ward.list) in erased and "/../" not in erased
    assert "Forgotten before" not in erased
    assert "Forgotten before" in site("forget", "=cmd|[bold]")
    assert "Drift: no alarm" in site("status")
    ward.drift_until_the_alarm()
    assert "needs 9 more diagnosed patient(s) who arrived after the alarm" in site("status")
    assert "reported just before it reviewed" in site("status")
    given = "--cases", ward.list, "--features", ward.features, "--out", tmp_path / "hand.csv"
    assert "suspended" in site("predict", *given)


def test_predicting_by_hand_warns_of_a_strange_table_and_of_unguaranteed_labels(ward, tmp_path):
    def predicted():
        given = "--cases", ward.list, "--features", ward.features, "--out", tmp_path / "hand.csv"
        done = CliRunner().invoke(app, ["site", "predict", "--dir", *map(str, (root, *given))])
        return " ".join(done.output.split()), read_table(tmp_path / "hand.csv")

    root, calibration = ward.folder.root, load_manifest(ward.folder).of_sets
    ward.arrive(40)
    said, table = predicted()
    assert "failed the domain check" not in said
    reported = table["set"][table["decision"] == "report"].value_counts()
    bases = {row.label: row.basis for row in calibration.guarantee.classes}
    assert {bases[label] == "own" for label in reported.index} == {True, False}
    for label, times in reported.items():
        assert (f"{label} ({times})" in said) == (bases[label] != "own")

    ward.rows.clear()
    for number in range(20):
        ward.scan(f"odd-{number}", lambda tiles: tiles + 5)
        ward.rows.append((f"odd-{number}",) * 2)
    ward.save_list()
    before = calibration.evidence.refused
    assert f"20 of 20 patients failed the domain check, against {before} of" in predicted()[0]
