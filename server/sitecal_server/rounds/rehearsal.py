"""A finished model's hash, from a federation of no sites that only hashes what it is told."""

from sitecal_server.checkpoint import Checkpoint, InMemory
from sitecal_server.federation import Federation, S
from sitecal_server.rounds.model import deliver_model
from sitecal_server.rounds.ongoing import Ongoing
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.pinning import ModelHash
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.step import SumStep, TellStep
from sitecal_shared.study import Study


def model_sha256(proposal: Proposal, finished: Checkpoint) -> str:
    """Of all that a site is sent of a finished model. Raises ValueError if it is unfinished."""
    checkpoints = InMemory(finished.model_copy(update={"work": proposal.work}))
    rehearsal = _Rehearsal(proposal.study, proposal.seed)
    deliver_model(Ongoing(proposal, checkpoints), rehearsal)
    return rehearsal.hash.sha256


class _Rehearsal(Federation):
    def __init__(self, study: Study, seed: int) -> None:
        self.study, self.seed, self.members = study, seed, ()
        self.hash = ModelHash(study, seed)

    def tell(self, step: TellStep[S]) -> dict[str, S]:
        self.hash.add(step)
        return {}

    def sum(self, step: SumStep) -> Totals:
        raise ValueError(f"the model is unfinished: it lacks the sum '{step.name}'")
