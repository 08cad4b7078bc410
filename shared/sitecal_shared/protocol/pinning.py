"""Pinning a finished model: an approval names its hash, and a site checks what it is then sent."""

import hashlib
import json

import numpy as np

from sitecal_shared.protocol.step import Stage, Step
from sitecal_shared.study import Study

# What a study of a finished model may choose for itself. The rest belongs to the model.
OPEN_SETTINGS = {"name", "out_of_domain", "groups", "calibration", "adaptation", "publication"}


class ModelHash:
    """Of the model's settings, and of each step that carries a part of it to a site."""

    def __init__(self, study: Study, seed: int) -> None:
        self._digest = hashlib.sha256()
        self._add([seed, study.model_dump(exclude=OPEN_SETTINGS, exclude_defaults=True)])

    def add(self, step: Step) -> None:
        if not Stage.CHECK < step.stage <= Stage.FREEZE:
            return
        arrays = step.arrays()
        facts = step.model_dump(mode="json", exclude=set(arrays), exclude_defaults=True)
        self._add([step.name, facts])
        for name, array in sorted(arrays.items()):
            whole = np.ascontiguousarray(array)
            self._add([name, whole.dtype.str, whole.shape])
            self._digest.update(whole.tobytes())

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def _add(self, facts: object) -> None:
        self._digest.update(json.dumps(facts, sort_keys=True).encode())
