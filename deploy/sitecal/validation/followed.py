"""The presets that a study follows, kept by name so that its methods can cite them."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path

from sitecal.simulation.inputs import GivenStudy
from sitecal.validation.plan import Design, Followed
from sitecal.validation.variants import GivenVariants, read_variants
from sitecal_shared.presets.library import PAPERS, changes_of, lineage, load_preset
from sitecal_shared.settings_file import read_toml
from sitecal_shared.study import Study
from sitecal_shared.text import fold


def presets_followed(
    presets: Sequence[str], given: GivenStudy, variants: GivenVariants, study: Study, design: Design
) -> Iterator[Followed]:
    """Wherever they are named. `study` and `design` are what came of them."""
    file = read_toml(Path(given)) if isinstance(given, str | PathLike) else given
    own = read_variants(variants)
    named = [file.get("preset") if isinstance(file, Mapping) else None, *presets, own.preset]
    used = dotted(study.model_dump(mode="json") | {"design": design.model_dump(mode="json")})
    for name in dict.fromkeys(fold(str(name)) for name in named if name):
        preset = load_preset(name)
        asked = dotted(changes_of(preset) | {"design": preset.design})
        yield _followed(name, altered={k: used.get(k) for k in asked if used.get(k) != asked[k]})
    for variant in own.variants:
        if variant.preset:
            yield _followed(fold(variant.preset), variant=variant.name)
    if own.papers or own.departures:
        yield Followed(papers=own.papers, departures=own.departures)


def _followed(name: str, **more: object) -> Followed:
    parts = lineage(load_preset(name))
    papers = (f"{paper} (“{PAPERS[paper]}”)" for part in parts for paper in part.papers)
    departures = [line for part in parts for line in part.departures]
    facts = {"preset": name, "papers": list(dict.fromkeys(papers)), "departures": departures}
    return Followed.model_validate(facts | more)


def dotted(settings: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in settings.items():
        flat |= (
            dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
