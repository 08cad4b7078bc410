"""What a running study knows so far, and whom it tells of its progress."""

from collections.abc import Callable

from sitecal_server.checkpoint import Checkpoint, Checkpoints
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.proposal import Proposal

# Told what is happening, and the share of the study that is done. It may raise to stop the study.
Progress = Callable[[str, float], None]


class Ongoing:
    """A sum that the checkpoint holds is never asked for again. Sites are told the rest anew."""

    def __init__(
        self,
        proposal: Proposal,
        checkpoints: Checkpoints,
        progress: Progress = lambda doing, done: None,
    ) -> None:
        self.proposal, self.progress, self._checkpoints = proposal, progress, checkpoints
        self.known = checkpoints.load() or Checkpoint(work=proposal.work)
        if not proposal.continues(self.known.work):
            raise SitecalError(
                "This checkpoint was made with other settings or another seed, and is kept as it "
                "is. Resume with the study that made it, or submit a new one."
            )

    @property
    def rounds_done(self) -> int:
        training, elimination = self.known.training, self.known.elimination
        first = self.proposal.study.training.rounds if elimination and elimination.retrains else 0
        return first + sum(part.rounds_done for part in (training, elimination) if part)

    def keep(self, **found: object) -> None:
        self.known = self.known.model_copy(update=found)
        self._checkpoints.save(self.known)

    def start_over(self) -> None:
        if self.proposal.trains:
            self.known = Checkpoint(work=self.proposal.work)
        else:
            self.known = self.known.model_copy(update={"floors": None})
