"""A federation of no sites, which only hashes what it is told."""

from sitecal_server.federation import Federation, S
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.pinning import ModelHash
from sitecal_shared.protocol.step import SumStep, TellStep
from sitecal_shared.study import Study


class Rehearsal(Federation):
    def __init__(self, study: Study, seed: int) -> None:
        self.study, self.seed, self.members = study, seed, ()
        self.hash = ModelHash(study, seed)

    def tell(self, step: TellStep[S]) -> dict[str, S]:
        self.hash.add(step)
        return {}

    def sum(self, step: SumStep) -> Totals:
        raise ValueError(f"the model is unfinished: it lacks the sum '{step.name}'")
