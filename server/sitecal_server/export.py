"""A finished study as files: its model, thresholds, results and report."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from sitecal_server.rounds.study import Outcome
from sitecal_server.shared_model import MANIFEST, TENSORS, SharedModel, model_files
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.errors import SitecalError
from sitecal_shared.report.html import render_report
from sitecal_shared.report.publication import PublicationTable
from sitecal_shared.results import Results
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import Document

REPORT, RESULTS, THRESHOLDS = "report.html", "results.json", "federation.json"
MODEL_FILES = (TENSORS, MANIFEST)


class FederationThresholds(Document):
    floors: dict[float, Floors]  # by α


def save_outcome(folder: Path, outcome: Outcome) -> None:
    _save(folder, outcome_files(outcome))


def save_results(folder: Path, results: Results) -> None:
    _save(folder, results_files(results))


def file_names(results: Results) -> tuple[str, ...]:
    """Of a whole export."""
    return (*_makers(results), *(() if results.study.model.locked else MODEL_FILES), THRESHOLDS)


def outcome_files(outcome: Outcome) -> dict[str, bytes]:
    return checkpoint_files(outcome) | results_files(outcome.results)


def checkpoint_files(outcome: Outcome) -> dict[str, bytes]:
    proposal, known = outcome.proposal, outcome.checkpoint
    assert known.floors
    model = {} if proposal.study.model.locked else model_files(SharedModel.of(proposal, known))
    return model | {THRESHOLDS: _json(FederationThresholds(floors=known.floors))}


def results_files(results: Results) -> dict[str, bytes]:
    return {name: make() for name, make in _makers(results).items()}


def results_file(results: Results, name: str) -> bytes:
    return _makers(results)[name]()


def _makers(results: Results) -> dict[str, Callable[[], bytes]]:
    table = PublicationTable.of(results)
    return {
        REPORT: lambda: render_report(results, table).encode(),
        RESULTS: partial(_json, results),
        **({name: partial(table.file, name) for name in table.file_names} if table else {}),
    }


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
