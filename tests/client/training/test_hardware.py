import subprocess
import sys

import pytest
import torch

from sitecal_client.training import hardware
from sitecal_client.training.hardware import Arithmetic, fast_arithmetic


@pytest.mark.parametrize(
    ("features", "numbers", "dtype"),
    [
        ({"avx512_bf16": True}, 1e7, torch.bfloat16),
        ({"amx_bf16": True}, 1e7, torch.bfloat16),
        ({"avx512_bf16": False, "avx2": True}, 1e7, torch.float32),
        ({"avx512_bf16": True}, 1e3, torch.float32),
    ],
)
def test_a_cpu_uses_bfloat16_only_where_it_is_faster(monkeypatch, features, numbers, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    chosen = fast_arithmetic(torch.device("cpu"), batch_numbers=numbers, batches=10**9)
    assert chosen == Arithmetic(dtype)


@pytest.mark.parametrize(
    ("batches", "compiler", "fused"),
    [(240, True, False), (10**6, True, True), (10**6, False, False)],
)
def test_only_a_long_job_compiles(monkeypatch, batches, compiler, fused):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(hardware, "can_compile", lambda: compiler)
    chosen = fast_arithmetic(torch.device("cuda"), batch_numbers=64 * 512 * 1024, batches=batches)
    assert chosen == Arithmetic(torch.bfloat16, fused)


def test_training_on_a_cpu_imports_nothing_slow():
    script = """
import sys, numpy
from sitecal_client.models.weights import flat_weights
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.settings.training import TrainingSettings
from tests.client.training.cohort import Cohort
cohort = Cohort([4, 5])
trainer = LocalTrainer(cohort.task(), cohort.slides, cohort.labels, [1, 1], TrainingSettings())
trainer.run(flat_weights(trainer.model), steps=1, batch_size=2, learning_rate=0.1,
            correction=None, optimiser=None, seed=0)
print(*{"torch._dynamo", "triton", "sympy"} & set(sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (0, ""), run.stderr
