"""What a study of an external model cannot set, since it trains nothing."""

from typing import Any

from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.idle import idle_settings
from sitecal_shared.study import Study

OF_TRAINING = ("training", "elimination", "adaptation")


def refuse_idle_settings(study: Study) -> None:
    """For a new study alone: a stored one spells out defaults that may since have changed."""
    given = study.model_dump(exclude_defaults=True)
    idle = [f"model.{key}" for key in given["model"] if key not in ("head", "locked")]
    idle += [name for name in OF_TRAINING if given.get(name, {}) not in ({}, {"method": "none"})]
    if study.calibration.ood_score == "uncertainty":
        idle.append("calibration.ood_score")
    if idle:
        raise SitecalError(
            f'head = "external" takes probabilities as they are, so {idle[0]} would do nothing. '
            "Remove it."
        )


def settings_in_force(study: Study) -> dict[str, Any]:
    """Every default spelt out, but for those that play no part."""
    settings = study.model_dump(mode="json", exclude_none=True)
    for name, _ in idle_settings(study):
        section, key = name.split(".")
        settings[section].pop(key, None)
    if study.model.segments:  # it has no gate, whatever the default says
        settings["calibration"] = {"alpha": study.calibration.alpha}
        del settings["elimination"]
    if not study.model.locked:
        return settings
    settings["model"] = {key: settings["model"][key] for key in ("head", "locked")}
    return {name: value for name, value in settings.items() if name not in OF_TRAINING}
