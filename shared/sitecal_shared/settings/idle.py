"""Settings that a study accepts, and that do nothing because their part is off.

The schema cannot refuse them: a stored study spells out every default, and a preset may switch
off a part that another preset has set up.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from sitecal_shared.settings.adaptation import METHODS
from sitecal_shared.settings.calibration import SCORES
from sitecal_shared.settings.choices import Choice
from sitecal_shared.settings.heads import HEADS
from sitecal_shared.settings.output import OUTPUTS
from sitecal_shared.study import Study

_CHOICES: dict[tuple[str, str], Mapping[str, Choice]] = {
    ("model", "head"): HEADS,
    ("model", "output"): OUTPUTS,
    ("calibration", "score"): SCORES,
    ("adaptation", "method"): METHODS,
}


def idle_notices(study: Study, written: Mapping[str, Any]) -> Iterator[str]:
    """For the keys that the user has `written`, by section, and moved from their defaults."""
    moved = study.model_dump(exclude_defaults=True)
    for name, needs in dict(idle_settings(study)).items():
        section, key = name.split(".")
        own = written.get(section)
        if isinstance(own, Mapping) and key in own and key in moved.get(section, {}):
            yield f"{name} does nothing without {needs}. Set that, or remove it."


def idle_settings(study: Study) -> Iterator[tuple[str, str]]:
    """Each key whose part is off, with what it needs."""
    for (section, choice), choices in _CHOICES.items():
        settings = getattr(study, section)
        for key in type(settings).model_fields:
            readers = [name for name, one in choices.items() if key in one.settings.model_fields]
            if readers and getattr(settings, choice) not in readers:
                names = " or ".join(f'"{name}"' for name in readers)
                yield f"{section}.{key}", f"{section}.{choice} = {names}"
    for section, keys, needs, is_on in _parts(study):
        yield from ((f"{section}.{key}", needs) for key in keys.split() if not is_on)


def _parts(study: Study) -> list[tuple[str, str, str, bool]]:
    """A section, some of its keys, what they need, and whether the study has that."""
    model, calibration, adaptation = study.model, study.calibration, study.adaptation
    method = study.elimination.method
    needs = {
        "model": [
            (
                "random_features length_scale",
                'model.output = "sngp" with the "rbf" kernel',
                model.output == "sngp" and dict(model)["kernel"] == "rbf",
            ),
            (
                "draws",
                "model.swag_rounds, or a model.output that doubts its weights",
                OUTPUTS[model.output].doubts or model.swag_rounds is not None,
            ),
        ],
        "elimination": [
            (
                "share rounds fewest_tiles",
                'elimination.method = "proxy" or "clusters"',
                method != "none",
            ),
            ("rule proxy", 'elimination.method = "proxy"', method == "proxy"),
            ("clusters", 'elimination.method = "clusters"', method == "clusters"),
        ],
        "calibration": [
            ("gate_share", "calibration.gate = true", calibration.gate),
            ("max_error_delta", "calibration.max_error", calibration.max_error is not None),
            ("defer_by", "calibration.defer", calibration.defer is not None),
        ],
        "adaptation": [
            ("batch", 'adaptation.mode = "online"', adaptation.mode == "online"),
        ],
    }
    return [(section, *part) for section, parts in needs.items() for part in parts]
