from dataclasses import replace

import numpy as np
import pytest

from sitecal_client.training.trainer import LocalTrainer
from sitecal_server.asking import SitesFailed
from sitecal_server.checkpoint import Training
from sitecal_server.rounds.schedule import Schedule
from sitecal_server.rounds.study import run_study
from sitecal_server.rounds.swag import deviations
from sitecal_server.rounds.training import advance
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.steps import TrainRound
from tests.small_study import direct_link, propose, quick_study, site_folders


class Scripted:
    """Round r ends at weights [r], whose tuning loss is the r-th of the script."""

    def __init__(self, losses, **settings):
        self.losses, self.study, self.rates = losses, quick_study(**settings), []

    def sum(self, step):
        loss = None if step.weights is None else self.losses[int(step.weights[0]) - 1]
        totals = {"tuning_loss": 4 * (loss or 0), "tuning_weight": 4 if loss else 0}
        if isinstance(step, TrainRound):
            self.rates.append(step.learning_rate)
            weights = np.array([10.0 * step.round])
            totals |= {
                "weights": weights,
                "gradient": np.zeros(1),
                "training_loss": 1,
                "patients": 10,
            }
        return totals


@pytest.mark.parametrize(
    ("losses", "kept"),
    [([0.5, 0.1, 0.3], 2), ([0.5, 0.3, 0.1], 3), ([0.1, 0.3, 0.5], 1), ([None] * 3, 3), ([0.2], 1)],
)
def test_f3_the_round_with_the_lowest_tuning_loss_is_kept(losses, kept):
    schedule = Schedule(rounds=len(losses), steps=1, patients_per_step=1, peak_learning_rate=0.1)
    trained = Training(schedule=schedule)
    while not trained.finished:
        trained = advance(Scripted(losses), trained)
    assert (trained.kept_round, list(trained.kept_weights)) == (kept, [kept])
    assert [row.tuning for row in trained.losses] == pytest.approx(losses)


def test_swag_keeps_the_mean_of_the_last_rounds_and_resumes_from_any_of_them():
    schedule = Schedule(rounds=5, steps=1, patients_per_step=1, peak_learning_rate=0.1)
    sites = Scripted([0.1, 0.2, 0.3, 0.4, 0.5], model__swag_rounds=3)
    trained = Training(schedule=schedule)
    while not trained.finished:
        trained = Training.model_validate_json(advance(sites, trained).model_dump_json())
    assert list(trained.kept_weights) == [4]
    assert deviations(trained).tolist() == [[-1], [0], [1]]
    assert sites.rates == [schedule.learning_rate(number) for number in (1, 2, 3, 3, 3)]


def test_f5_an_update_with_a_nan_stops_the_study_and_names_its_site(cohort, tmp_path, monkeypatch):
    honest, calls = LocalTrainer.run, []

    def run(trainer, weights, **plan):
        calls.append(update := honest(trainer, weights, **plan))
        return replace(update, weights=update.weights * np.nan) if len(calls) == 5 else update

    monkeypatch.setattr(LocalTrainer, "run", run)
    folders = site_folders(cohort, tmp_path)
    with pytest.raises(SitesFailed, match="'North' computed a value that is not finite") as failure:
        run_study(direct_link(folders), propose(folders))
    assert failure.value.faults == {"North": Fault.NOT_FINITE}
    assert not any(f.releases.exists() or f.pipelines.exists() for f in folders.values())
