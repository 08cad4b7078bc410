"""The checks for a study that draws masks."""

from sitecal_client.readiness.finding import Finding, counted, ok_unless
from sitecal_client.readiness.inputs import Inputs
from sitecal_client.readiness.outlook import outlooks
from sitecal_client.sources import Images
from sitecal_shared.conformal.risk import fewest_for_risk
from sitecal_shared.roles import Split


def check_mask_guarantee(inputs: Inputs) -> Finding:
    """There is no domain check to set anyone aside, so the count is certain."""
    study, _, by_alpha = outlooks(inputs)
    alpha = study.calibration.alpha
    assignment, source = by_alpha[alpha].assignment, inputs.images().source
    assert isinstance(source, Images)
    usable = sum(
        any(source.store.bag(slide)[..., 3].any() for slide in source.rows[row])
        for row in assignment.rows(Split.CALIBRATE)
    )
    sizes = (f"{size:,} to {split}" for split in Split if (size := len(assignment.rows(split))))
    summary = (
        f"The site's role is {assignment.role}: {', '.join(sizes)}. Masks show the structure in "
        f"{counted(usable, 'calibration patient')}."
    )
    fewest = fewest_for_risk(alpha, 1)
    short = f"At alpha {alpha:g}, a guarantee needs {fewest:,}. Annotate {fewest - usable:,} more."
    return ok_unless([short] if usable < fewest else [], summary)
