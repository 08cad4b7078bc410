"""A finished study as files: its model, thresholds, results and report."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import safetensors.numpy

from sitecal_server.checkpoint import Checkpoint
from sitecal_server.rounds.study import Outcome
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.errors import SitecalError
from sitecal_shared.report.html import render_report
from sitecal_shared.results import Results
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import Document

MODEL_FORMAT = "1"


class FederationThresholds(Document):
    floors: dict[float, Floors]  # by α


def save_outcome(folder: Path, outcome: Outcome) -> None:
    _save(folder, outcome_files(outcome))


def save_results(folder: Path, results: Results) -> None:
    _save(folder, results_files(results))


def outcome_files(outcome: Outcome) -> dict[str, bytes]:
    return model_files(outcome.checkpoint) | results_files(outcome.results)


def model_files(known: Checkpoint) -> dict[str, bytes]:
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
    thresholds = FederationThresholds(floors=known.floors)
    return {"model.safetensors": model, "federation.json": _json(thresholds)}


def results_files(results: Results) -> dict[str, bytes]:
    return {"results.json": _json(results), "report.html": render_report(results).encode()}


def save_as_new(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all of them or none, and never over a file that is there."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo:
        for name in files:
            try:
                (folder / name).touch(exist_ok=False)
            except FileExistsError:
                raise SitecalError(
                    f"{folder / name} exists, and sitecal overwrites no results. "
                    "Choose another --out."
                ) from None
            undo.callback((folder / name).unlink)
        _save(folder, files)
        undo.pop_all()


def _save(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_bytes(folder / name, content)


def _json(document: Document) -> bytes:
    return document.model_dump_json(indent=1).encode()
