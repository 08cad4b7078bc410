import pandas as pd
import pytest

from sitecal_client.cases.columns import Columns
from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.daily.audit import audit_figures
from sitecal_client.daily.cases import case_history
from sitecal_client.daily.diagnoses import read_diagnoses, record_diagnoses, record_diagnosis
from sitecal_client.release.predict import predict
from sitecal_shared.errors import SitecalError


def test_the_sample_is_keyed_to_the_patient_and_blind_until_diagnosed(ward):
    ward.set(watch__audit_share=0.4)
    names = ward.arrive(40)
    draws = keyed_uniform(ward.folder.split_key(), names, "audit")
    assert ward.awaiting() == [name for name, draw in zip(names, draws, strict=True) if draw < 0.4]
    hidden = ward.table().query("decision == 'audit'").dropna(axis="columns", how="all")
    assert list(hidden["patient"]) == ward.awaiting()
    assert set(hidden) == {"patient", "arrival", "decision", "reason", "slides", "detail"}

    patient = ward.awaiting()[0]
    assert (ward.case(patient).prediction, ward.history(patient)) == (None, ())
    record_diagnosis(ward.store, patient, " subtype  a", actor="pathologist")
    seen = case_history(ward.store, patient)
    assert seen.case.prediction == seen.predictions[0]
    assert [(given.actor, given.label) for given in seen.diagnoses] == [
        ("pathologist", "Subtype A")
    ]


def test_figures_match_a_count_by_hand_and_own_up_to_unanswered_audits(ward):
    ward.set(watch__audit_share=1)
    names = ward.arrive(80)
    ward.truth |= {names[0]: "other", names[70]: "unobtainable"}
    ward.diagnose(names[:71])
    table = predict(ward.folder, ward.list, ward.features, columns=Columns()).table[:70]
    table["held"] = [
        ward.truth[row.patient] in row.set.split("|") for row in table.itertuples(index=False)
    ]
    passed, reported = table.query("reason != 'out-of-domain'"), table.query("reason == 'single'")
    (found,) = audit_figures(ward.store)
    assert (found.diagnosed, found.pending, found.unobtainable) == (70, 9, 1)
    assert found.other_diagnoses == 1
    assert (found.coverage.count, found.coverage.total) == (passed["held"].sum(), len(passed))
    wrong = (~reported["held"]).sum()
    assert (found.reported_error.count, found.reported_error.total) == (wrong, len(reported))
    assert sum(rate.count for rate in found.reported_error_by_label.values()) == wrong > 0
    assert found.lowest_coverage == passed["held"].sum() / (len(passed) + 10)
    assert found.highest_reported_error == (wrong + 10) / (len(reported) + 10)


def test_chosen_patients_never_enter_the_audit(ward):
    names = ward.arrive(30)
    with pytest.raises(SitecalError, match="No audit asks"):
        ward.diagnose(names)
    with pytest.raises(SitecalError, match=f"not consecutive: '{names[5]}'"):
        ward.diagnose(names[:5] + names[6:], consecutive=True)
    with pytest.raises(SitecalError, match="at least 10"):
        ward.diagnose(names[:3], consecutive=True)
    assert audit_figures(ward.store) == []
    assert ward.diagnose(names[:10], consecutive=True).new == 10
    assert ward.diagnose(names[10:12], consecutive=True).new == 2
    assert ward.diagnose(names).not_audited == tuple(names[12:])
    assert audit_figures(ward.store)[0].diagnosed == 12


def test_a_table_is_taken_whole_or_not_at_all_and_corrections_are_kept(ward):
    ward.set(watch__audit_share=1, words={"ccRCC": "Subtype B"})
    first, second = ward.arrive(2)
    with pytest.raises(SitecalError, match=r"'Subtpye A'.*'Subtype A'"):
        record_diagnoses(ward.store, {first: "ccrcc", second: "Subtpye A"}, actor="a")
    assert ward.awaiting() == [first, second]
    assert record_diagnoses(ward.store, {first: "ccrcc", "x": "?"}, actor="a").unknown == ("x",)
    with pytest.raises(SitecalError, match="already has"):
        record_diagnosis(ward.store, first, "other", actor="b")
    assert audit_figures(ward.store)[0].changed == 0
    record_diagnosis(ward.store, first, "other", actor="b", correcting=True)
    assert audit_figures(ward.store)[0].changed == 1
    labels = [given.label for given in case_history(ward.store, first).diagnoses]
    assert labels == ["other", "Subtype B"]


def test_t1_a_diagnosis_table_as_a_spreadsheet_saves_it(tmp_path):
    path = tmp_path / "done.csv"
    path.write_text("Audit\n\nPatient ID;Diagnosis\n007;A\n7;b\n7;B\n;\n'=x;A\nNA;\n", "utf-8-sig")
    assert read_diagnoses(path, Columns()) == {"007": "A", "7": "b", "=x": "A"}
    with pytest.raises(SitecalError, match="row 2: patient 'p' has the diagnoses"):
        read_diagnoses(pd.DataFrame({"patient": ["p", "p"], "label": ["A", "B"]}), Columns())


def test_an_audited_id_that_a_spreadsheet_has_changed_is_named(ward):
    ward.set(watch__audit_share=1)
    first, second = ward.arrive(2)
    with pytest.raises(SitecalError, match=f"the audit asks for '{second}'"):
        record_diagnoses(ward.store, {first: "other", second.swapcase(): "other"}, actor="a")
    assert ward.awaiting() == [first, second]
    with pytest.raises(SitecalError, match="rounded the patient id"):
        read_diagnoses(pd.DataFrame({"patient": ["1.2E+11"], "label": ["A"]}), Columns())


def test_diagnoses_of_patients_who_never_arrived_point_to_the_watched_list(ward):
    with pytest.raises(SitecalError, match=r"not brought 'stranger'.*under \[watch\]"):
        record_diagnoses(ward.store, {"stranger": "other"}, actor="ada", consecutive=True)
