import os

import sitecal
from tests.small_study import QUICK


def test_results_reach_the_disk_and_nothing_waits_for_it_earlier(cohort, tmp_path, monkeypatch):
    synced, during, out = set(), [], tmp_path / "out"
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    sitecal.simulate(
        *cohort, out, settings=QUICK, progress=lambda doing, done: during.append(len(synced))
    )
    assert set(during) == {0}
    unsynced = {path for path in out.rglob("*") if path.stat().st_ino not in synced}
    assert unsynced == set(out.glob("sites/*/bags/**/*"))
