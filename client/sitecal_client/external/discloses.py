"""What a step discloses in one study, where that is less than it may in others."""

from sitecal_shared.protocol.step import Step
from sitecal_shared.protocol.steps import Calibrate, Check, Evaluate
from sitecal_shared.study import Study


def disclosed_by(step: type[Step], study: Study) -> str:
    if step is Check and study.model.locked:
        return (
            "This site's role, a band for its size, which kinds of patient it holds, the name and "
            "version of the model that it declared, and a public key for masking."
        )
    if step is Calibrate and study.publication:
        adapted = "" if study.model.locked else "adapted and "
        return (
            f"Whether this site {adapted}has a guarantee. Its figures are in the publication "
            "table alone."
        )
    if step is Calibrate and study.model.locked:
        return step.discloses.replace("adapted and ", "")
    if issubclass(step, Evaluate) and study.model.segments:
        who = step.discloses.partition(" counted")[0]
        return f"{who}: their number, and the sums and squares of their Dice and other figures."
    return step.discloses
