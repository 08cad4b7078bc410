import time

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.service.hospitals import THREE


def scrape(service):
    text = httpx.get(f"http://{service.monitoring.metrics}/metrics", trust_env=False).text
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    found = {}
    for sample in samples:
        found.setdefault(sample.name, {})[tuple(sorted(sample.labels.values()))] = sample.value
    return found


def test_a_scrape_shows_presence_holdups_rounds_and_traffic(four):
    settings = four.folder.settings()
    four.folder.settings_file.write_text(
        f'address = "{settings.address}"\nlisten = "{settings.listen}"\n'
        '[monitoring]\nmetrics = "127.0.0.1:0"\n'
    )
    done, waiting = four.submit(THREE), four.submit()
    four.start()
    four.connect(*THREE)
    four.reaches(done, "finished")
    four.waits_for(waiting, West="offline")

    found = scrape(four.service)
    assert found["sitecal_site_present"] == {**{(name,): 1 for name in THREE}, ("West",): 0}
    assert set(found["sitecal_site_last_seen_timestamp_seconds"]) == {(name,) for name in THREE}
    assert found["sitecal_study_waiting_for"] == {tuple(sorted([waiting.id, "West"])): 1}
    assert found["sitecal_studies"] == {
        ("waiting",): 1,
        ("running",): 0,
        ("stopped",): 0,
        ("finished",): 1,
        ("cancelled",): 0,
    }
    assert found["sitecal_study_round"] == {(waiting.id,): 0}
    assert found["sitecal_rounds_total"] == found["sitecal_round_duration_seconds_count"] == {(): 4}
    recorded = sum(d.size_bytes for name in THREE for d in four.ledger(name) if d.study_id)
    assert found["sitecal_bytes_total"][("received",)] == pytest.approx(recorded, rel=0.01)
    assert found["sitecal_bytes_total"][("sent",)] > 0
    assert found["sitecal_tls_expiry_timestamp_seconds"][()] > time.time()

    four.coordinator.registry.revoke("West")
    four.reaches(waiting, "stopped")
    found = scrape(four.service)
    assert ("West",) not in found["sitecal_site_present"]
    assert found["sitecal_studies"][("stopped",)] == 1
