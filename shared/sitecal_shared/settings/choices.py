"""The parts that a study chooses by name: heads, output layers, scores and ways to adapt.

A study holds the name alone. The coordinator checks it, and its keys, without importing its code.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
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


def choosing(**registries: Mapping[str, Choice]) -> Callable[[type[S]], type[S]]:
    """Limits each of these keys to its registry's names, and gives the section their keys."""

    def extended(section: type[S]) -> type[S]:
        parts = (choice.settings for choices in registries.values() for choice in choices.values())
        kinds: dict[type[Settings], None] = dict.fromkeys([section, *parts])
        _refuse_clashes(kinds)
        # A class that another derives from comes with it. The last base's keys are listed first.
        bases = [one for one in kinds if not any(one in k.__mro__[1:] for k in kinds)][::-1]
        names: dict[str, Any] = {
            key: (Literal[tuple(choices)], section.model_fields[key].default)
            for key, choices in registries.items()
        }
        extension: dict[str, Any] = {"__base__": tuple(bases), "__module__": section.__module__}
        return cast(type[S], create_model(section.__name__, **extension, **names))

    return extended


def _refuse_clashes(kinds: Iterable[type[Settings]]) -> None:
    """One part would silently get another's default and range."""
    written = {base for kind in kinds for base in kind.__mro__ if issubclass(base, Settings)}
    declared = Counter(key for kind in written for key in inspect.get_annotations(kind))
    if twice := [key for key, times in declared.items() if times > 1]:
        raise TypeError(f"Two settings classes declare {listing(twice)}. Share it in a base class.")
