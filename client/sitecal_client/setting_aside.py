"""Setting patients aside, so that no two studies differ by little more than a forgotten one."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sitecal_client.adaptation.patients import adaptation_patients
from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.splits import Assignment, keyed_uniform
from sitecal_client.earlier_sums import OF_ONE_MODEL, EarlierSums, Objection
from sitecal_client.folder import SiteFolder
from sitecal_client.holdings import declared, held_rows
from sitecal_shared.arrays import Ints
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.roles import Split
from sitecal_shared.study import Study


def with_aside(assignment: Assignment, cohort: Cohort, patients: Collection[str]) -> Assignment:
    chosen = [patient in patients for patient in cohort.patients]
    return replace(assignment, splits=np.where(chosen, Split.ASIDE.value, assignment.splits))


@dataclass(frozen=True)
class ComingSums:
    """A study's sums as a site can foresee them, before it hears who holds which patients."""

    folder: SiteFolder
    cohort: Cohort
    study: Study
    roster: Collection[str] | None  # None: the same sites as before
    trains: bool

    def objections(self, assignment: Assignment) -> list[Objection]:
        earlier, held = self._earlier, self._held(assignment)
        if not (sites := earlier.likely_sites(self.roster)):
            return []
        kinds = declared(held, self.study, trains=self.trains)
        coming = {kind: sites[kind] for kind in kinds if kind in sites}
        return earlier.objections(earlier.describe(coming, self.cohort, held))

    def hiding_the_forgotten(self, assignment: Assignment) -> Assignment:
        """Sets aside as few as it takes, in an order that no label or score sways, so that the
        guarantee holds for the rest. The order is fixed, so a later study chooses the same."""
        for kind in Holding if self.folder.forgotten.exists() else ():
            if any(o.holding is kind and o.forgotten for o in self.objections(assignment)):
                assignment = self._far_enough(kind, assignment)
        return assignment

    @cached_property
    def _earlier(self) -> EarlierSums:
        return EarlierSums(self.folder)

    def _far_enough(self, kind: Holding, assignment: Assignment) -> Assignment:
        """Unchanged where too few would be left."""
        # Tuning patients are few, and the domain check needs them. Another model serves as well.
        source = Holding.TRAINING if kind in OF_ONE_MODEL else kind
        ids = sorted({self.cohort.patients[row] for row in self._held(assignment)[source]})
        order = [ids[at] for at in np.argsort(keyed_uniform(self.folder.split_key(), ids, "aside"))]
        number, trial = 0, assignment
        while near := [
            o for o in self.objections(trial) if o.holding in (kind, source) and o.changed
        ]:
            # A step may also lead to the very patients of an earlier sum, which reveals nothing.
            number += min(near[0].changed, near[0].needed)
            if number >= len(order):
                return assignment
            trial = with_aside(assignment, self.cohort, set(order[:number]))
        return trial

    def _held(self, assignment: Assignment) -> dict[Holding, Ints]:
        key = self.folder.split_key()
        adapts_on = adaptation_patients(self.cohort, assignment, key)
        return held_rows(self.cohort, assignment, adapts_on, key)
