"""A finished study as files: its model, thresholds, results and report."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from sitecal_server.rounds.study import Outcome
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.report.html import render_report
from sitecal_shared.results import Results
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import Document, save_document

MODEL_FORMAT = "1"


class FederationThresholds(Document):
    floors: dict[float, Floors]  # by α


def save_outcome(folder: Path, outcome: Outcome) -> None:
    known = outcome.checkpoint
    statistics, training = known.statistics, known.training
    assert statistics and training and known.floors
    style = dict(statistics.style) if statistics.style else {}
    tensors = {
        "weights": training.kept_weights,
        "mean": statistics.mean,
        "scale": statistics.scale,
        "whitener": statistics.whitener,
        "temperature_losses": known.temperature_losses,
        **{f"style.{name}": array for name, array in style.items()},
    }
    model = safetensors.numpy.save(
        {name: np.ascontiguousarray(array) for name, array in tensors.items()},
        metadata={"version": MODEL_FORMAT},
    )
    write_bytes(folder / "model.safetensors", model)
    save_document(folder / "federation.json", FederationThresholds(floors=known.floors))
    save_results(folder, outcome.results)


def save_results(folder: Path, results: Results) -> None:
    save_document(folder / "results.json", results)
    write_bytes(folder / "report.html", render_report(results).encode())
