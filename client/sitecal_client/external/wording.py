"""What a certificate says of a locked model."""

from sitecal_shared.study import Study


def about_locked_model(study: Study) -> list[str]:
    settings = study.calibration
    if not settings.gate:
        gate = (
            "There is no domain check, so every patient passes it: a case of another disease, or "
            "a bad scan, is not set aside and may be reported wrongly."
        )
    elif settings.ood_score == "probability":
        gate = "Any domain check rests on the model's highest probability alone."
    else:
        gate = "Any domain check rests on the score that this site supplied, 'ood_score'."
    return [
        f"External model: {study.model.locked}, as this site declared. sitecal never ran it, so "
        "it cannot tell whether new probabilities come from the same model, or whether a patient "
        "who is not marked as such trained it.",
        gate,
    ]
