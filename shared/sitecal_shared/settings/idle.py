"""Settings that a study accepts, and that do nothing because their part is off.

The schema cannot refuse them: a stored study spells out every default, and a preset may switch
off a part that another preset has set up.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from sitecal_shared.study import Study


def idle_notices(study: Study, written: Mapping[str, Any]) -> Iterator[str]:
    """For the keys that the user has `written`, by section, and moved from their defaults."""
    moved = study.model_dump(exclude_defaults=True)
    for section, keys, needs, is_on in _parts(study):
        own = written.get(section)
        for key in keys.split() if isinstance(own, Mapping) and not is_on else ():
            if key in written[section] and key in moved.get(section, {}):
                yield f"{section}.{key} does nothing without {needs}. Set that, or remove it."


def _parts(study: Study) -> list[tuple[str, str, str, bool]]:
    """A section, some of its keys, what they need, and whether the study has that."""
    model, calibration, adaptation = study.model, study.calibration, study.adaptation
    head, output, method = model.head, model.output, study.elimination.method
    sngp, vbll = output == "sngp", output.startswith("vbll")
    needs = {
        "model": [
            ("spectral_bound kernel ridge mean_field", 'model.output = "sngp"', sngp),
            (
                "random_features length_scale",
                'model.output = "sngp" with the "rbf" kernel',
                sngp and model.kernel == "rbf",
            ),
            (
                "output_width output_dropout",
                'model.output = "mc-dropout" or "vbll"',
                vbll or output == "mc-dropout",
            ),
            (
                "kl_weight",
                'model.output = "vbll" or "variational"',
                vbll or output == "variational",
            ),
            (
                "uncertainty_weight calibration_weight",
                'model.output = "variational"',
                output == "variational",
            ),
            (
                "draws",
                'model.swag_rounds, or a model.output other than "softmax"',
                output != "softmax" or model.swag_rounds is not None,
            ),
            ("instance_weight instance_tiles subtyping", 'model.head = "clam"', head == "clam"),
            ("attention", 'model.head = "abmil" or "clam"', head in ("abmil", "clam")),
            (
                "transformer_dropout",
                'model.head = "transmil" or "slide-encoder"',
                head in ("transmil", "slide-encoder"),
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
            (
                "renormalise",
                'adaptation.method = "tent" or "adacontrast"',
                adaptation.method in ("tent", "adacontrast"),
            ),
            (
                "prototypes class_mix causal_weight",
                'adaptation.method = "causal"',
                adaptation.method == "causal",
            ),
            (
                "recentre anchor_weight steps learning_rate",
                'an adaptation.method other than "none"',
                adaptation.method != "none",
            ),
        ],
    }
    return [(section, *part) for section, parts in needs.items() for part in parts]
