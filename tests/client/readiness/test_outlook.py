import pytest

from sitecal_client.approvals import Approvals
from sitecal_client.folder import SiteFolder
from sitecal_client.readiness.inputs import Inputs
from sitecal_client.readiness.outlook import outlooks
from sitecal_shared.results import SiteResults
from sitecal_shared.roles import Split
from sitecal_shared.storage.documents import load_document
from tests.client.readiness.sites import findings, make_site, study_file
from tests.small_study import propose, set_settings, site_folders


def cells(finding):
    """By row, the verdicts at each alpha."""
    return {row[0]: row[3:] for row in finding.table[1:]}


def test_the_forecast_agrees_with_the_study_that_then_ran(simulation):
    gates = set()
    for root in simulation.sites.values():
        folder = SiteFolder(root)
        results = load_document(root / "results.json", SiteResults)
        forecast = outlooks(Inputs(folder, Approvals(folder).all()[0].proposal.id))[2][0.1]
        real, assignment = results.guarantee, forecast.assignment
        assert assignment.role == results.role
        assert {split: len(assignment.rows(split)) for split in Split} == results.patients
        assert (forecast.overall.needed == 0) == real.holds
        if real.gate != "tuning":  # the others set aside a fixed number
            assert forecast.overall.passing == real.patients
            assert forecast.overall.needed == real.patients_needed
        gates.add(real.gate)
    assert gates >= {"calibration", "none"}


@pytest.mark.parametrize(
    ("patients", "verdicts"),
    [
        (6, ("3 more", "13 more", "93 more")),
        (8, ("1 more", "11 more", "91 more")),
        (9, ("yes", "10 more", "90 more")),
        (19, ("yes", "yes", "80 more")),
    ],
)
def test_s1_how_many_more_patients_each_alpha_needs(tmp_path, patients, verdicts):
    finding = findings(make_site(tmp_path, ["A"] * patients))["Guarantee"]
    assert cells(finding)["Overall"] == verdicts
    assert finding.status == ("ok" if patients >= 9 else "warning")


def test_s2_the_gate_may_take_a_classs_ninth_patient_and_an_absent_class_is_shown(tmp_path):
    site = make_site(tmp_path, ["A"] * 21 + ["B"] * 9)
    three = {"classes": ["A", "B", "C"]}
    gated = cells(findings(site, study_file(tmp_path, **three))["Guarantee"])
    # The gate takes one of 30, who is a B three times in ten.
    assert [gated[name][0] for name in "ABC"] == ["yes", "70% likely", "9 more"]
    ungated = study_file(tmp_path, **three, calibration={"gate": False})
    assert cells(findings(site, ungated)["Guarantee"])["B"][0] == "yes"


def test_a_tuning_gate_sets_aside_about_one_in_twenty(tmp_path):
    site = make_site(tmp_path, ["A"] * 179, split=["tune"] * 79 + ["calibrate"] * 100)
    overall = outlooks(Inputs(site, None))[2][0.1].overall
    assert (overall.patients, overall.passing in (95, 96)) == (100, True)


def test_patients_without_features_or_kept_from_calibration_do_not_count(tmp_path):
    site = make_site(tmp_path, ["A"] * 9)
    set_settings(site, role="predict")
    assert "No labelled patient calibrates" in findings(site)["Guarantee"].text
    set_settings(site, role="calibrate")
    (tmp_path / "features" / "p000-s.h5").unlink()
    assert cells(findings(site)["Guarantee"])["Overall"][0] == "1 more"


def test_groups_risk_control_and_out_of_domain_patients_raise_the_numbers(tmp_path):
    site = make_site(tmp_path, ["A"] * 20 + ["normal"] * 3, sex=["male"] * 18 + ["female"] * 5)
    calibration = {"guarantee": "group", "group": "sex", "gate": False}
    calibration |= {"miss_weights": {"B": 1.0}, "miss_risk": 0.04}
    study = study_file(
        tmp_path,
        out_of_domain=["normal"],
        groups={"sex": ["female", "male"]},
        calibration=calibration,
    )
    finding = findings(site, study)["Guarantee"]
    verdicts = [cells(finding)[row][0] for row in ("Overall", "A, male", "A, female")]
    assert verdicts == ["4 more", "yes", "7 more"]
    assert "If it misses all 3, the overall guarantee needs 36." in finding.text


def test_a_site_offered_a_finished_study_does_not_train(cohort, tmp_path):
    folders = site_folders(cohort, tmp_path, only=["North"])
    north, proposal = folders["North"], propose(folders)
    assert "role is train" in findings(north, proposal.id)["Guarantee"].text
    late = proposal.model_copy(update={"id": "0" * 12, "joining": True})
    Approvals(north).receive(late, north.settings())
    assert "role is calibrate" in findings(north, late.id)["Guarantee"].text
