"""The steps that a study may ask of a site. The preview lists these, and no other is taken."""

from collections.abc import Callable

from sitecal_client.stages.publish import HANDLERS as PUBLISHING
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.elimination import FilterStep
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.statistics import ClassSums, Offsets, Residuals
from sitecal_shared.protocol.step import Stage, Step, SumStep
from sitecal_shared.study import Study

_ONLY_IF: dict[type[Step], Callable[[Study], bool]] = {
    ClassSums: lambda study: study.needs_style,
    Residuals: lambda study: study.needs_style,
    Offsets: lambda study: study.needs_style,
    steps.GuardEvidence: lambda study: study.adaptation.method != "none",
    steps.ScoreHistograms: lambda study: not study.model.segments,
}


def in_scope(step: type[Step], proposal: Proposal) -> bool:
    study = proposal.study
    if step in PUBLISHING:
        return study.publication is not None
    if step in _ONLY_IF and not _ONLY_IF[step](study):
        return False
    if issubclass(step, FilterStep) and not step.belongs_to(study.elimination):
        return False
    if issubclass(step, SumStep):
        return not proposal.joining and (proposal.trains or step.stage > Stage.FREEZE)
    return not (study.model.locked and Stage.CHECK < step.stage < Stage.FREEZE)
