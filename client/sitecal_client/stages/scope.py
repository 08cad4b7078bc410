"""The steps that a study may ask of a site. The preview lists these, and no other is taken."""

from sitecal_client.stages.publish import HANDLERS as PUBLISHING
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.step import Stage, Step, SumStep
from sitecal_shared.protocol.steps import ScoreHistograms


def in_scope(step: type[Step], proposal: Proposal) -> bool:
    if step in PUBLISHING:
        return proposal.study.publication is not None
    if step is ScoreHistograms and proposal.study.model.segments:
        return False
    if issubclass(step, SumStep):
        return not proposal.joining and (proposal.trains or step.stage > Stage.FREEZE)
    return not (proposal.study.model.locked and Stage.CHECK < step.stage < Stage.FREEZE)
