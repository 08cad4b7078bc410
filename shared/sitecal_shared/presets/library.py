"""Presets, and users' files of variants, which have the same form."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.record import Record
from sitecal_shared.settings.base import Name
from sitecal_shared.settings_file import read_toml, validated, with_changes
from sitecal_shared.text import fold

_FOLDER = Path(__file__).parent
PAPERS = {
    "TRUECAM": "Implementing trust in non-small cell lung cancer diagnosis with a conformalized "
    "uncertainty-aware AI framework",
    "UAD-FM": "Uncertainty-aware and causal test-time adaptive foundation model for robust "
    "colorectal cancer pathology diagnosis",
}


class Change(Record):
    """A variant, as written."""

    name: Name
    preset: str | None = None  # whose settings come before its own
    settings: dict[str, Any] = Field(default_factory=dict)
    features: Path | None = None
    outside_features: Path | None = None
    compare: tuple[str, ...] = ()
    note: str = ""


class Preset(Record):
    about: str = ""
    papers: tuple[str, ...] = ()  # that it follows; a preset names those of PAPERS
    departures: tuple[str, ...] = ()  # from them
    preset: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    # The rest is for a validation study alone.
    design: dict[str, Any] = Field(default_factory=dict)
    reference: Name | None = None  # what to call the base study
    compare: tuple[str, ...] = ()
    variants: tuple[Change, ...] = ()


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_preset(name: str) -> Preset:
    if fold(name) not in preset_names():
        raise SitecalError(
            f"There is no preset {name!r}. Choose from {listing(preset_names(), most=40)}."
        )
    return validated(Preset, read_toml(_FOLDER / f"{fold(name)}.toml"), source=name)


def changes_of(written: Preset | Change) -> dict[str, object]:
    """By dotted keys. A section may be written as a table, or with dots."""
    changes = recipe_changes([written.preset]) if written.preset else {}
    for key, value in written.settings.items():
        if isinstance(value, dict) and "." not in key:
            changes |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            changes[key] = value
    return changes


def lineage(preset: Preset) -> list[Preset]:
    """The presets that it builds on, and then itself."""
    return [*(lineage(load_preset(preset.preset)) if preset.preset else ()), preset]


def recipe_changes(names: Iterable[str]) -> dict[str, object]:
    """The settings of presets that each describe one study. Later ones win."""
    changes: dict[str, object] = {}
    for name in names:
        preset = load_preset(name)
        if preset.variants or not (own := changes_of(preset)):
            raise SitecalError(
                f"The preset {name!r} describes a comparison, and not one study's settings. "
                f"Use it as `sitecal validate --preset {name}`."
            )
        changes |= own
    return changes


def with_preset(study: Mapping[str, Any]) -> dict[str, Any]:
    """A study file's settings, on top of those of the preset that it names."""
    settings = dict(study)
    if "preset" not in settings:
        return settings
    for key, value in with_changes({}, recipe_changes([str(settings.pop("preset"))])).items():
        own = settings.setdefault(key, value)
        if isinstance(own, dict) and isinstance(value, dict):
            settings[key] = value | own
    return settings
