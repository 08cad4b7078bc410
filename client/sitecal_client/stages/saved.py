"""What a site saves of a study in progress, so that either side can be killed and resume."""

import numpy as np
import safetensors.numpy

from sitecal_client.folder import SiteFolder, StudyFolder
from sitecal_client.training.trainer import LocalUpdate, OptimiserState
from sitecal_shared.arrays import Singles
from sitecal_shared.extraction import ExtractionRecord
from sitecal_shared.protocol import wire
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import Document, load_if_present


class Opened(Document):
    """The data that a study began with. Beside it lies a copy of the case table as it then was."""

    work: str
    late: bool  # the site joined after training
    missing_slides: tuple[str, ...]
    extraction: ExtractionRecord
    data_sha256: str
    request_limit: int


def load_opened(study: StudyFolder) -> Opened | None:
    return load_if_present(study.opened, Opened)


def largest_request(folder: SiteFolder) -> int:
    limits = (opened.request_limit for study in folder.studies() if (opened := load_opened(study)))
    return max(limits, default=wire.request_limit(None))


def save_round(study: StudyFolder, number: int, update: LocalUpdate) -> None:
    """The round before stays: the coordinator may not have heard of this one."""
    state = {name: np.atleast_1d(value) for name, value in vars(update.optimiser).items()}
    content = safetensors.numpy.save({**state, "gradient": update.mean_gradient})
    write_bytes(study.rounds / f"{number}.safetensors", content)
    (study.rounds / f"{number - 2}.safetensors").unlink(missing_ok=True)


def load_round(study: StudyFolder, number: int) -> tuple[OptimiserState, Singles]:
    """The optimiser, and this site's mean gradient, after that round."""
    try:
        state = safetensors.numpy.load((study.rounds / f"{number}.safetensors").read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise Refusal(
            Fault.LOST, f"This site no longer has its state of round {number}."
        ) from error
    steps = int(state["steps"][0])
    return OptimiserState(state["first_moment"], state["second_moment"], steps), state["gradient"]
