"""The checks for a study that reads pixels, or draws masks."""

from sitecal_client.readiness.finding import Finding, counted, ok, ok_unless
from sitecal_client.readiness.inputs import Inputs
from sitecal_client.readiness.outlook import PARTS, outlooks
from sitecal_client.segmentation.cases import full_masks_concern
from sitecal_client.sources import Regions
from sitecal_shared.conformal.risk import fewest_for_risk
from sitecal_shared.errors import listing
from sitecal_shared.roles import Split


def check_images(inputs: Inputs) -> Finding:
    """It decodes them into the site's store, which the study then finds ready."""
    patients, concerns = inputs.images(), []
    if missing := patients.missing_slides:
        concerns.append(
            f"No image for {len(missing):,} of the table's slides: {listing(missing, 10)}. A study "
            "goes on without them. Add them, or correct their names."
        )
    if isinstance(patients.source, Regions):
        store = patients.source.store
        full = [name for place, name in enumerate(store.slides) if store.bag(place)[..., 3].all()]
        concerns += [full_masks_concern(full)] if full else []
    stored = sum(map(len, patients.cohort.slides))
    return ok_unless(concerns, f"Read {stored:,} in full, and stored their pixels for the study.")


def check_backbone(inputs: Inputs) -> Finding:
    from sitecal_client.models.head import build_head

    study = inputs.given_study()
    assert study and study.model.backbone
    head = build_head(study.model, width=1, classes=len(study.classes), seed=0)
    weights = sum(parameter.numel() for parameter in head.parameters())
    return ok(f"{study.model.backbone.name} loads. Each round sends {weights:,} weights.")


def check_mask_guarantee(inputs: Inputs) -> Finding:
    """There is no domain check to set anyone aside, so the count is certain."""
    study, _, by_alpha = outlooks(inputs)
    alpha = study.calibration.alpha
    assignment, source = by_alpha[alpha].assignment, inputs.images().source
    assert isinstance(source, Regions)
    usable = sum(
        any(source.store.bag(slide)[..., 3].any() for slide in source.rows[row])
        for row in assignment.rows(Split.CALIBRATE)
    )
    sizes = (f"{size:,} {PARTS[split]}" for split in Split if (size := len(assignment.rows(split))))
    summary = (
        f"The site's role is {assignment.role}: {', '.join(sizes)}. Masks show the structure in "
        f"{counted(usable, 'calibration patient')}."
    )
    fewest = fewest_for_risk(alpha, 1)
    short = f"At alpha {alpha:g}, a guarantee needs {fewest:,}. Annotate {fewest - usable:,} more."
    return ok_unless([short] if usable < fewest else [], summary)
