"""The parts that a study chooses by name: heads, output layers, scores and ways to adapt.

A study holds the name alone. The coordinator checks it, and its keys, without importing its code.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, TypeVar, cast

from pydantic import create_model

from sitecal_shared.errors import listing
from sitecal_shared.settings.base import Settings

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Choice:
    code: str  # ".module:name", from the package that holds such parts; empty if it has none
    settings: type[Settings] = Settings  # the keys that it reads

    def load(self, package: str) -> Any:
        module, name = self.code.split(":")
        return getattr(import_module(module, package), name)


def choosing(key: str, choices: Mapping[str, Choice]) -> Callable[[type[S]], type[S]]:
    """Limits a section's `key` to these names, and gives the section the keys of each."""

    def extended(section: type[S]) -> type[S]:
        kinds = dict.fromkeys([section, *(choice.settings for choice in choices.values())])
        leaves = [kind for kind in kinds if not any(kind in other.__mro__[1:] for other in kinds)]
        names: Any = Literal[tuple(choices)]
        field: dict[str, Any] = {key: (names, section.model_fields[key].default)}
        whole = create_model(
            section.__name__,
            __base__=tuple(reversed(leaves)),
            __module__=section.__module__,
            **field,
        )
        _refuse_clashes(whole)
        return cast(type[S], whole)

    return extended


def _refuse_clashes(section: type[Settings]) -> None:
    """One part would silently get another's default and range."""
    written = (kind for kind in section.__mro__ if kind.__name__ != section.__name__)
    declared = Counter(key for kind in written for key in inspect.get_annotations(kind))
    if twice := [key for key in section.model_fields if declared[key] > 1]:
        raise TypeError(f"Two settings classes declare {listing(twice)}. Share it in a base class.")
