"""From presets and a user's file of variants to the studies that are compared."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from sitecal.simulation.inputs import refuse_external
from sitecal.validation.plan import Arm, Variant
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.presets.library import Change, Preset, changes_of, load_preset
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.settings.elimination import EliminationSettings
from sitecal_shared.settings_file import read_toml, validated, with_changes
from sitecal_shared.study import Study
from sitecal_shared.text import fold

GivenVariants = str | PathLike[str] | Sequence[Mapping[str, object]] | None

# Variants are paired patient by patient, so they cannot differ in these.
_SHARED = ("classes", "out_of_domain", "groups", "label_level")
# What acts only once the model is trained. Anything else is taken to change training.
_AFTER_TRAINING = ("name", "calibration", "adaptation", "publication")
_ADAPTATION_IN_TRAINING = {"interventions", "consistency_weight"}


def combined(presets: Sequence[str], variants: GivenVariants) -> Preset:
    """The presets in turn, then the user's own. Later settings win, and variants add up."""
    parts = [*map(load_preset, presets), read_variants(variants)]
    return Preset(
        settings={key: value for part in parts for key, value in changes_of(part).items()},
        design={key: value for part in parts for key, value in part.design.items()},
        reference=next((part.reference for part in parts[::-1] if part.reference), None),
        compare=next((part.compare for part in parts[::-1] if part.compare), ()),
        variants=tuple(
            # Spelt out, so that the manifest does not depend on a preset's staying the same.
            variant.model_copy(update={"preset": None, "settings": changes_of(variant)})
            for part in parts
            for variant in part.variants
        ),
    )


def read_variants(given: GivenVariants) -> Preset:
    if isinstance(given, str | PathLike):
        written, start = validated(Preset, read_toml(Path(given)), source=given), Path(given).parent
    else:
        written, start = validated(Preset, {"variants": given or ()}, source="variants"), Path()

    def placed(variant: Change) -> Change:
        paths = {name: path for name, path in variant if isinstance(path, Path)}
        return variant.model_copy(update={n: (start / p).absolute() for n, p in paths.items()})

    return written.model_copy(update={"variants": tuple(map(placed, written.variants))})


def named_arms(names: Sequence[str]) -> tuple[Arm, ...]:
    words = {fold(word) for name in names for word in name.split(",")} - {""}
    if unknown := sorted(words - set(Arm)):
        raise SitecalError(f"Cannot compare {listing(unknown)}. Choose from {listing(Arm)}.")
    return tuple(arm for arm in Arm if arm in words)


def changed_study(base: Study, change: Change) -> Study:
    settings = with_changes(base.model_dump(), changes_of(change))
    refuse_external(settings)
    study = validated(Study, settings, source=f"the variant {change.name!r}")
    refuse_unsupported(study)
    if differing := [key for key in _SHARED if getattr(study, key) != getattr(base, key)]:
        raise SitecalError(
            f"The variant {change.name!r} changes {listing(differing)}, so its patients could not "
            "be paired with the others'. Run it as a study of its own."
        )
    _refuse_unmeasured(base, study, change.name)
    return study


def _refuse_unmeasured(base: Study, study: Study, name: str) -> None:
    """A change that no figure could show would be reported as making no difference."""
    own, asked = base.calibration.alpha, study.calibration.alpha
    if asked != own:
        raise SitecalError(
            f"The variant {name!r} sets calibration.alpha, but every variant is measured at the "
            f"design's levels of α. Remove it, and add --set 'design.alphas=[{own:g}, {asked:g}]'."
        )
    unmeasured = {
        "adaptation.mode": study.adaptation.mode != base.adaptation.mode,
        "adaptation.batch": study.adaptation.batch != base.adaptation.batch,
        "publication": study.publication != base.publication,
    }
    if changed := [key for key, differs in unmeasured.items() if differs]:
        raise SitecalError(
            f"The variant {name!r} changes {listing(changed)}, which only a real site uses, so no "
            "figure could differ. Remove that from the variant."
        )


def refuse_unsupported(study: Study) -> None:
    if study.of_items or study.model.backbone:
        what = f'head = "{study.model.head}"' if study.model.backbone else 'label_level = "item"'
        raise SitecalError(
            f"A validation study does not support {what}. Run `sitecal simulate`, with a --seed "
            "for each repeat."
        )


def require_distinct(names: Sequence[str]) -> None:
    counts = Counter(map(fold, names))
    if repeated := [name for name in dict.fromkeys(names) if counts[fold(name)] > 1]:
        raise SitecalError(f"Two variants are called {listing(repeated)}. Rename one.")


def without_adapting(variant: Variant) -> Variant:
    trained = variant.study.adaptation.model_dump(include=_ADAPTATION_IN_TRAINING)
    adaptation = AdaptationSettings(method="none", **trained)
    study = variant.study.model_copy(update={"adaptation": adaptation})
    return variant.model_copy(update={"study": study})


def training_fingerprints(variant: Variant) -> tuple[str, str]:
    """Each is the same for variants that can share a model: as first trained, and with its filter
    for ambiguous tiles."""
    settings = variant.study.model_dump(mode="json", exclude=set(_AFTER_TRAINING))
    del settings["model"]["local_bias"]
    settings["adaptation"] = variant.study.adaptation.model_dump(include=_ADAPTATION_IN_TRAINING)
    unfiltered = settings | {
        "elimination": EliminationSettings(method="none").model_dump(mode="json")
    }
    first, final = (digest(one, variant.inputs_sha256)[:12] for one in (unfiltered, settings))
    return first, final


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
