"""A bound on errors, deferral and risk control, from a study to prediction and recalibration."""

import sitecal
from sitecal_client.cases.columns import Columns
from sitecal_client.daily.recalibration.recalibrate import recalibrate
from sitecal_client.daily.store import Store
from sitecal_client.folder import SiteFolder
from sitecal_client.release.manifest import CERTIFICATE
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from tests.small_study import QUICK, read_table


def certificate(folder, release):
    return " ".join((folder.releases / release.name / CERTIFICATE).read_text().split())


def test_a_bound_on_errors_and_deferral_reach_every_prediction(cohort, tmp_path):
    settings = {**QUICK, "calibration.max_error": 0.3, "calibration.defer": 0.2}
    done = sitecal.simulate(*cohort, tmp_path / "out", settings=settings)
    north = SiteFolder(done.sites["North"])
    release = load_release(north)
    tuning = release.pipeline.tuning
    assert tuning == release.manifest.calibration.tuning
    assert "at most 30% of reported labels are wrong. That rests on" in certificate(north, release)
    assert "highest 20%" in certificate(north, release)
    assert "Among the most uncertain" in done.report.read_text()

    cases = read_table(cohort[0]).query("site == 'North'")

    def check(release):
        table = predict(north, cases, cohort[1], columns=Columns()).table
        table = table[~table["reason"].isin(["no-guarantee", "out-of-domain"])]
        uncertain = table["epistemic"] + table["aleatoric"] > tuning.deferral
        probabilities = table.filter(regex="^p_")
        least = release.manifest.calibration.evidence.error_bound.least_confidence
        reported = ~uncertain & (probabilities.max(axis=1) >= least)
        assert uncertain.any()
        assert reported.any()
        assert (uncertain == (table["reason"] == "deferred")).all()
        assert (reported == (table["decision"] == "report")).all()
        assert ("p_" + table["set"] == probabilities.idxmax(axis=1))[reported].all()

    check(release)
    check(recalibrate(Store(north), alpha=0.2))


def test_strangers_among_the_calibration_patients_are_paid_for(cohort, tmp_path):
    cases = read_table(cohort[0])
    strangers = cases.loc[cases["site"] == "North", "patient"].unique()[:30]
    cases.loc[cases["patient"].isin(strangers), "label"] = "normal"
    settings = {**QUICK, "out_of_domain": ["normal"]}
    done = sitecal.simulate(cases, cohort[1], tmp_path / "out", settings=settings)
    # They are only relabelled, so no gate can tell them apart.
    north, south = (load_release(SiteFolder(done.sites[name])) for name in ("North", "South"))
    assert north.manifest.calibration.evidence.shortfall == "out-of-domain"
    assert south.manifest.calibration.guarantee.holds
    reported = done.predictions().query("decision == 'report'")["site"]
    assert "North" not in set(reported)
    assert "South" in set(reported)
