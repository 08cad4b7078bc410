"""All that a validation study was asked and read, from which it can be run again."""

import platform
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path

from pydantic import Field

from sitecal.validation.followed import dotted
from sitecal.validation.plan import MOST_VARIANTS, Arm, Design, Followed
from sitecal_client.cases.columns import Columns
from sitecal_client.embedding.recipe import Setup
from sitecal_shared.presets.library import Change
from sitecal_shared.record import Record
from sitecal_shared.settings.base import Name
from sitecal_shared.storage.documents import Document
from sitecal_shared.study import Study

MANIFEST = "manifest.json"
_LIBRARIES = ("sitecal", "torch", "numpy", "scipy", "pandas")
# Changing these changes every stored score. The rest of a design only chooses or measures runs.
_SHAPES_RUNS = ("train", "tune", "left_out_labelled", "shuffle_labels")


class Sources(Record):
    """Where the data are. They may move."""

    cases: Path
    features: Path
    slides: Path | None = None
    columns: Columns = Columns()
    encoder: str | None = None
    embedding: Setup = Setup()
    splits: tuple[Path, ...] = ()
    fold_column: str | None = None
    outside_cases: Path | None = None
    outside_features: Path | None = None


class Request(Record):
    sources: Sources
    study: Study
    reference: Name
    compare: tuple[Arm, ...] = Field(min_length=1)
    variants: tuple[Change, ...] = Field(max_length=MOST_VARIANTS - 1)
    design: Design
    seed: int = Field(ge=0)
    roles: dict[str, str]
    synthetic: bool
    presets: tuple[Followed, ...]

    @property
    def shaping(self) -> dict[str, object]:
        """What every run depends on, besides its study and its data."""
        design = {f"design.{name}": getattr(self.design, name) for name in _SHAPES_RUNS}
        return {"seed": self.seed, "roles": sorted(self.roles.items()), **design}


class Manifest(Document):
    versions: dict[str, str]
    request: Request
    repeat_seeds: tuple[int, ...]
    digests: dict[str, str]  # the SHA-256 of each input's content, by what messages call it

    def changed_data(self, digests: Mapping[str, str]) -> list[str]:
        """A variant's own features may come and go."""
        return [name for name, was in self.digests.items() if digests.get(name, was) != was]

    def changed_settings(self, request: Request) -> Iterator[str]:
        was, now = (dotted(r.study.model_dump()) | r.shaping for r in (self.request, request))
        for key in was | now:
            if was.get(key) != now.get(key):
                yield f"{key} was {was.get(key)!r}, and is {now.get(key)!r}"

    def changed_versions(self) -> Iterator[str]:
        for name, now in versions().items():
            if self.versions.get(name) != now:
                yield f"{name} was {self.versions.get(name)}, and is {now}"


def versions() -> dict[str, str]:
    python = ".".join(platform.python_version_tuple()[:2])
    return {name: version(name) for name in _LIBRARIES} | {"python": python}
