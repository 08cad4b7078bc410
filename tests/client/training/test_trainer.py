from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from sitecal_client.models.weights import flat_weights
from sitecal_client.training import bag_task, feed, hardware
from sitecal_client.training import trainer as trainer_module
from sitecal_client.training.hardware import Arithmetic
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.training import TrainingSettings
from tests.client.models import reference
from tests.client.models.reference import needs_gpu
from tests.client.training.cohort import Cohort

CLASS_WEIGHTS = np.array([0.5, 3.0])
NO_DROPOUT = {"input_dropout": 0, "dropout": 0}
HALF, KERNELS = Arithmetic(torch.bfloat16), Arithmetic(torch.bfloat16, fused=True)


@pytest.fixture(
    params=[
        pytest.param(("cpu", Arithmetic()), id="cpu-float32"),
        pytest.param(("cpu", HALF), id="cpu-bfloat16"),
        pytest.param(("cuda", Arithmetic()), id="cuda-float32", marks=needs_gpu),
        pytest.param(("cuda", HALF), id="cuda-bfloat16", marks=needs_gpu),
        pytest.param(("cuda", KERNELS), id="cuda-kernels", marks=needs_gpu),
    ]
)
def device(request, monkeypatch):
    """Each device with each arithmetic, however small the job."""
    name, arithmetic = request.param
    monkeypatch.setattr(trainer_module, "fast_arithmetic", lambda *_, **__: arithmetic)
    return torch.device(name)


def trainer_for(cohort, task, **settings):
    settings = TrainingSettings(**settings)
    return LocalTrainer(task, cohort.slides, cohort.labels, CLASS_WEIGHTS, settings)


def run(trainer, weights=None, **changes):
    defaults = {"steps": 6, "batch_size": 4, "learning_rate": 0.01, "seed": 0}
    arguments = defaults | {"correction": None, "optimiser": None} | changes
    if weights is None:
        weights = flat_weights(trainer._task.model(1))
    return trainer.run(weights, **arguments)


def contents(update):
    state = update.optimiser
    arrays = update.weights, update.mean_gradient, state.first_moment, state.second_moment
    return [array.tobytes() for array in arrays], update.loss, state.steps


@pytest.mark.parametrize("name", reference.HEADS)
@pytest.mark.parametrize(
    ("steps", "batch_size", "batching"), [(1, 6, "sampled"), (6, 1, "whole"), (2, 150, "whole")]
)
def test_t9_whole_passes_give_the_plain_float32_gradient(
    monkeypatch, device, name, steps, batch_size, batching
):
    monkeypatch.setattr(bag_task, "tiles_at_once", lambda *_: 400)
    cohort = Cohort([1, 3, 7, 500, 130, 65], width=50)
    task = cohort.task(device, head=name, hidden=141, attention=133, **NO_DROPOUT)
    trainer = trainer_for(cohort, task, batching=batching)
    update = run(trainer, steps=steps, batch_size=batch_size, learning_rate=0)
    loss, gradients = reference.loss_and_gradients(
        task.model(1), cohort.standardised(), cohort.lengths, cohort.labels, CLASS_WEIGHTS
    )
    plain = trainer.arithmetic(steps=steps, batch_size=batch_size).dtype == torch.float32
    assert update.loss == pytest.approx(loss, rel=1e-5 if plain else 0.005)
    assert reference.worst_error(update.mean_gradient, gradients) < (1e-4 if plain else 0.05)


@needs_gpu
@pytest.mark.parametrize("name", ["clam", "transmil", "linear"])
@pytest.mark.parametrize("batch_size", [1, 6], ids=["replayed", "mixed lengths"])
def test_a_gpu_finds_the_cpus_gradient(name, batch_size):
    cohort, gradients = Cohort([1, 3, 7, 500, 130, 65]), []
    for where in map(torch.device, ["cpu", "cuda"]):
        task = cohort.task(where, head=name, transformer_dropout=0, **NO_DROPOUT)
        trainer = trainer_for(cohort, task, batching="whole", precision="float32")
        gradients.append(run(trainer, batch_size=batch_size, learning_rate=0).mean_gradient)
    assert reference.relative_error(*gradients) < 0.01


@pytest.mark.parametrize("where", reference.DEVICES)
def test_two_rounds_follow_torchs_adamw_with_the_correction(where):
    cohort = Cohort([5, 9, 2, 30])
    task = cohort.task(where, **NO_DROPOUT)
    trainer = trainer_for(cohort, task, weight_decay=0.5, precision="float32")
    head = task.model(1).cpu()
    start = flat_weights(head)
    correction = np.random.default_rng(0).normal(0, 0.05, start.shape).astype(np.float32)
    first = run(trainer, steps=3, correction=correction)
    second = run(trainer, first.weights, steps=3, correction=correction, optimiser=first.optimiser)

    oracle, raw = torch.optim.AdamW(head.parameters(), 0.01, weight_decay=0.5), []
    shifts = torch.tensor(correction).split([p.numel() for p in head.parameters()])
    for _ in range(6):
        _, gradients = reference.loss_and_gradients(
            head, cohort.standardised(), cohort.lengths, cohort.labels, CLASS_WEIGHTS
        )
        raw.append(torch.cat([gradient.flatten() for gradient in gradients]))
        for parameter, gradient, shift in zip(head.parameters(), gradients, shifts, strict=True):
            parameter.grad = gradient + shift.view_as(gradient)
        oracle.step()
    assert reference.relative_error(second.weights - start, flat_weights(head) - start) < 1e-3
    assert reference.relative_error(second.mean_gradient, sum(raw[3:]) / 3) < 1e-3
    assert second.optimiser.steps == 6


def test_a_result_depends_on_its_arguments_alone(device):
    cohort, other = Cohort([10, 200, 35, 90, 1, 64, 300]), Cohort([2000, 900])
    trainer = trainer_for(cohort, cohort.task(device), tiles=100)
    before = torch.get_rng_state()
    start = run(trainer)
    kept = contents(start)
    first = run(trainer, start.weights, optimiser=start.optimiser, seed=1)
    assert torch.equal(torch.get_rng_state(), before)

    torch.manual_seed(99)
    run(trainer_for(other, other.task(device), batching="whole"))
    assert contents(run(trainer, start.weights, optimiser=start.optimiser, seed=2)) != contents(
        first
    )
    for again in trainer, trainer_for(cohort, cohort.task(device), tiles=100):
        repeated = run(again, start.weights, optimiser=start.optimiser, seed=1)
        assert contents(repeated) == contents(first)
    assert contents(start) == kept


def test_dropout_is_drawn_afresh_for_each_step_and_seed(device):
    cohort = Cohort([40])
    trainer = trainer_for(cohort, cohort.task(device))
    losses = {
        run(trainer, steps=steps, batch_size=1, learning_rate=0, seed=seed).loss
        for steps, seed in [(1, 0), (2, 0), (1, 1)]
    }
    assert len(losses) == 3


def test_streaming_equals_holding_the_cohort(monkeypatch, device):
    cohort = Cohort([10, 200, 35, 90, 1, 64, 300])

    def outcome():
        task = cohort.task(device)
        trainer = trainer_for(cohort, task, tiles=100)
        return contents(run(trainer, steps=20)), task.score(trainer.model, cohort.slides).logits

    monkeypatch.setattr(feed, "_UPLOAD_BYTES", 1000)
    held = outcome()
    monkeypatch.setattr(feed, "_READ_AHEAD_BYTES", 0)
    assert outcome()[0] == held[0]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 2**30))
    streamed = outcome()
    assert streamed[0] == held[0]
    assert np.array_equal(streamed[1], held[1])


@pytest.mark.parametrize(("batching", "batch_size"), [("sampled", 8), ("whole", 1)])
def test_it_learns_from_its_own_patients(device, batching, batch_size):
    cohort = Cohort([30] * 80)
    task, own, unseen = cohort.task(device), cohort.slides[:39:-1], cohort.slides[:40]
    settings = TrainingSettings(batching=batching, tiles=16)
    trainer = LocalTrainer(task, own, cohort.labels[own], np.ones(2), settings)
    run(trainer, steps=80, batch_size=batch_size, learning_rate=0.003)
    predicted = task.score(trainer.model, unseen).logits.argmax(1)
    assert (predicted == cohort.labels[unseen]).mean() >= 0.9


def test_float32_is_honoured(monkeypatch):
    monkeypatch.setattr(hardware, "has_native_bfloat16", lambda _: True)
    cohort, size = Cohort([512], width=256), {"steps": 8, "batch_size": 64}
    assert trainer_for(cohort, cohort.task()).arithmetic(**size) == HALF
    assert (
        trainer_for(cohort, cohort.task(), precision="float32").arithmetic(**size) == Arithmetic()
    )


def test_a_linear_probe_is_too_small_a_job_for_bfloat16(monkeypatch):
    monkeypatch.setattr(hardware, "has_native_bfloat16", lambda _: True)
    cohort = Cohort([512], width=256)
    trainer = trainer_for(cohort, cohort.task(head="linear"))
    assert trainer.arithmetic(steps=8, batch_size=64) == Arithmetic()


def test_no_patients_is_an_error_not_a_hang():
    nobody = np.empty(0, dtype=np.int64)
    trainer = LocalTrainer(Cohort([3]).task(), nobody, nobody, CLASS_WEIGHTS, TrainingSettings())
    with pytest.raises(SitecalError, match="no training patients"):
        run(trainer)


def test_sites_in_threads_get_what_they_would_get_alone(device):
    cohorts = [Cohort([20 + 50 * site] * 5) for site in range(4)]
    trainers = [trainer_for(cohort, cohort.task(device)) for cohort in cohorts]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, trainers))
    assert [contents(update) for update in together] == [contents(run(t)) for t in trainers]


@needs_gpu
def test_another_site_costs_the_gpu_little_more_than_its_weights():
    cohort, device = Cohort([40] * 8, width=1024), torch.device("cuda")
    trainers, used = [], []
    for _ in range(21):
        trainers.append(trainer_for(cohort, cohort.task(device)))
        weights = run(trainers[-1]).weights
        used.append(torch.cuda.memory_allocated())
    assert (used[-1] - used[0]) / 20 < 1.5 * (weights.nbytes + cohort.store.tiles.nbytes)
