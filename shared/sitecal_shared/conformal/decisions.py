"""From sets of labels to reporting or referring."""

import numpy as np

from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.patients import Decisions, Reason

# The first three are indexed by the size of the set.
_ORDER = (Reason.EMPTY, Reason.SINGLE, Reason.MULTIPLE, Reason.NO_GUARANTEE, Reason.OUT_OF_DOMAIN)
_REASONS = np.array([reason.value for reason in _ORDER])
_MULTIPLE, _NO_GUARANTEE, _OUT_OF_DOMAIN = 2, 3, 4


def decide(sets: Flags, passed: Flags, *, guaranteed: bool | Flags) -> Decisions:
    """A patient who fails the gate gets no labels, so nobody can count them as covered."""
    sets = sets & passed[:, None]
    codes = np.minimum(np.einsum("ij->i", sets, dtype=np.intp), _MULTIPLE)
    if guaranteed is not True:
        codes = np.where(guaranteed, codes, _NO_GUARANTEE)
    codes[~passed] = _OUT_OF_DOMAIN
    return Decisions(sets=sets, passed=passed, reasons=_REASONS.take(codes))
