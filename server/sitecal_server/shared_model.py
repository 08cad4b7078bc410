"""A finished study's model as two files of plain data, for another federation to evaluate."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from safetensors import SafetensorError

from sitecal_server.checkpoint import Checkpoint, Training
from sitecal_server.rounds.rehearsal import model_sha256
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.pinned import PinnedModel, Sha256
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.storage.documents import Document, load_document
from sitecal_shared.study import Study

MANIFEST, TENSORS = "model.json", "model.safetensors"
MOST_BYTES = {MANIFEST: 16 * 10**6, TENSORS: 700 * 10**6}  # as base64, that still fits SQLite
_TENSOR = "$tensor"
# The last round's weights and gradient say more about its patients than the model does.
_NOT_OF_THE_MODEL = ("weights", "gradient")


@dataclass(frozen=True)
class SharedModel:
    pin: PinnedModel
    study: Study
    seed: int
    checkpoint: Checkpoint

    @classmethod
    def of(cls, proposal: Proposal, finished: Checkpoint) -> "SharedModel":
        assert finished.statistics
        pin = proposal.model or PinnedModel(
            sha256=model_sha256(proposal, finished),
            study_id=proposal.id,
            study_name=proposal.study.name,
            trained_by=finished.statistics.sites,
        )
        return cls(pin, proposal.study, proposal.seed, finished)

    def starting_point(self, proposal: Proposal) -> Checkpoint:
        """For a study that evaluates it. Refused unless its sites would get the pinned model."""
        if not self._is_sent_in(proposal.model_copy(update={"study": self.study})):
            raise SitecalError(
                f"This is not the model with SHA-256 {self.pin.sha256}, as it claims: its files "
                "were changed, or another version of sitecal wrote them. Get a new export."
            )
        if not self._is_sent_in(proposal):
            raise SitecalError(
                "These settings need a part that the model lacks, or would change it. Leave "
                "calibration.ood_score and [adaptation] as in the study that made it."
            )
        return self.checkpoint.model_copy(update={"work": proposal.work, "floors": None})

    def _is_sent_in(self, proposal: Proposal) -> bool:
        try:
            return model_sha256(proposal, self.checkpoint) == self.pin.sha256
        except (ValueError, LookupError, AssertionError, SitecalError):
            return False  # it is unfinished


class ModelManifest(Document):
    model: PinnedModel
    study: Study
    seed: int = Field(ge=0)
    tensors_sha256: Sha256
    checkpoint: dict[str, Any]  # with each array replaced by its name among the tensors


def model_files(model: SharedModel) -> dict[str, bytes]:
    tensors: dict[str, NDArray[Any]] = {}
    outline = _without_arrays(model.checkpoint.model_copy(update={"floors": None}), "", tensors)
    content = safetensors.numpy.save(tensors)
    manifest = ModelManifest(
        model=model.pin,
        study=model.study,
        seed=model.seed,
        tensors_sha256=hashlib.sha256(content).hexdigest(),
        checkpoint=outline,
    )
    return {TENSORS: content, MANIFEST: manifest.model_dump_json(indent=1).encode()}


def read_model(folder: Path) -> SharedModel:
    for name, most in MOST_BYTES.items():
        if not (folder / name).is_file():
            raise SitecalError(
                f"{folder} has no {name}. Name a folder that `sitecal coordinator export` wrote "
                "for a study that trained a model."
            )
        if (folder / name).stat().st_size > most:
            raise SitecalError(f"{folder / name} is over the limit of {most // 10**6} MB.")
    manifest, content = (
        load_document(folder / MANIFEST, ModelManifest),
        (folder / TENSORS).read_bytes(),
    )
    try:
        if hashlib.sha256(content).hexdigest() != manifest.tensors_sha256:
            raise ValueError("another checksum")
        filled = _with_arrays(manifest.checkpoint, safetensors.numpy.load(content))
        checkpoint = Checkpoint.model_validate(filled)
    except (ValueError, KeyError, TypeError, EOFError, MemoryError, SafetensorError) as error:
        raise SitecalError(
            f"In {folder}, {TENSORS} is not the file that {MANIFEST} describes: one is damaged, or "
            "from another export. Get both again from their source."
        ) from error
    return SharedModel(manifest.model, manifest.study, manifest.seed, checkpoint)


def _without_arrays(value: Any, path: str, tensors: dict[str, NDArray[Any]]) -> Any:
    """Whatever a checkpoint holds, so that no part of a model can be left behind."""
    if isinstance(value, np.ndarray):
        tensors[path] = np.asarray(value, order="C")
        return {_TENSOR: path}
    if isinstance(value, tuple):
        return [_without_arrays(part, f"{path}.{i}", tensors) for i, part in enumerate(value)]
    if isinstance(value, Training):
        value = value.model_copy(update=dict.fromkeys(_NOT_OF_THE_MODEL))
    if isinstance(value, BaseModel | dict):
        return {
            name: _without_arrays(part, f"{path}.{name}".lstrip("."), tensors)
            for name, part in dict(value).items()
        }
    return value


def _with_arrays(value: Any, tensors: dict[str, NDArray[Any]]) -> Any:
    if isinstance(value, list):
        return [_with_arrays(part, tensors) for part in value]
    if not isinstance(value, dict):
        return value
    if _TENSOR in value:
        return tensors[value[_TENSOR]]
    return {name: _with_arrays(part, tensors) for name, part in value.items()}
