"""The checks for a study that reads pixels."""

from sitecal_client.readiness.finding import Finding, ok, ok_unless
from sitecal_client.readiness.inputs import Inputs
from sitecal_client.segmentation.cases import full_masks_concern
from sitecal_client.sources import Images
from sitecal_shared.errors import listing


def check_images(inputs: Inputs) -> Finding:
    """It decodes them into the site's store, which the study then finds ready."""
    patients, concerns = inputs.images(), []
    if missing := patients.missing_slides:
        concerns.append(
            f"No image for {len(missing):,} of the table's slides: {listing(missing, 10)}. A study "
            "goes on without them. Add them, or correct their names."
        )
    if (study := inputs.given_study()) and study.model.segments:
        assert isinstance(patients.source, Images)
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
