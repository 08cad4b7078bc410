import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal.validation.report.write import write_report
from sitecal_client.adaptation import layout
from sitecal_client.adaptation.stream import follow_stream
from sitecal_shared.errors import SitecalError
from sitecal_shared.metrics.stream import BATCH, SETTLED_WITHIN, batches_to_settle
from sitecal_shared.settings.adaptation import AdaptationSettings
from tests.client.adaptation.world import NEW_STYLE, World, probabilities
from tests.deploy.validation.studies import PLAIN, validate

TRAINED = {"adaptation.interventions": True, "adaptation.consistency_weight": 3}


@given(st.lists(st.floats(0, 1), min_size=1, max_size=10))
def test_adapting_settles_at_the_first_update_that_stays_near_the_last(accuracies):
    first = batches_to_settle(np.array(accuracies))
    gaps = [abs(value - accuracies[-1]) for value in accuracies]
    assert max(gaps[first:]) <= SETTLED_WITHIN + 1e-9
    assert first == 0 or gaps[first - 1] > SETTLED_WITHIN


def test_each_batch_is_predicted_before_the_adapter_has_seen_it(tmp_path):
    world, rows = World.trained(tmp_path), np.arange(3 * BATCH)
    patients = world.patients((12, 12), NEW_STYLE)
    _, stream = follow_stream(world.source, patients, AdaptationSettings(), rows, seed=0)
    for start in range(0, len(rows), BATCH):
        pipeline = world.adapt(patients, rows[:start]).candidate
        own = slice(start, start + BATCH)
        expected = probabilities(pipeline, patients)[own]
        np.testing.assert_allclose(stream.on_arrival[own], expected, atol=1e-6)
    assert not np.allclose(stream.probabilities[0], stream.probabilities[-1], atol=0.01)


def test_the_stream_and_the_variance_reach_the_results(cohort, tmp_path):
    variants = [{"name": "Full", "settings": {"adaptation.method": "causal", **TRAINED}}]
    study = validate(
        *cohort,
        tmp_path,
        compare="left-out",
        not_hospitals=("North", "South", "West", "Outpost"),
        settings=PLAIN | {"design.splits": 5},
        variants=variants,
    )
    write_report(tmp_path, lambda doing, done: None)
    table = pd.read_csv(tmp_path / "results.csv").query("scope == 'all patients' and minus.isna()")
    table = table[table["factor"].isna() & (table["variant"] == "Full")]
    found = table.set_index(["metric", "condition"])["estimate"].sort_index()
    rows = study.scores().groupby(["variant", "condition"])

    arrived = rows.get_group(("Full", "unguarded")).query("batch > 1")
    right = (arrived["on_arrival:label"] == arrived["label"]).mean()
    assert found["stream_accuracy", "unguarded"] == pytest.approx(right, abs=1e-6)
    balanced = (arrived["on_arrival:label"] == arrived["label"]).groupby(arrived["label"]).mean()
    assert found["stream_balanced_accuracy", "unguarded"] == pytest.approx(
        balanced.mean(), abs=1e-6
    )
    variance = rows["intervention_variance"].mean()
    fall = 1 - variance["Full", "unguarded"] / variance["Default", "unadapted"]
    metric = "intervention_variance_fall_from_reference"
    assert found[metric, "unguarded"] == pytest.approx(fall, abs=1e-5)
    assert (tmp_path / "figures" / "stream.svg").exists()


def test_umap_is_refused_before_any_run_if_it_is_not_installed(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "find_spec", lambda name: None)
    with pytest.raises(SitecalError, match=r"sitecal\[umap\]"):
        validate(*cohort, tmp_path / "out", settings={"design.umap": True})
    assert not (tmp_path / "out").exists()
