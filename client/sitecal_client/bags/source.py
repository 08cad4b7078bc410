"""What every source of features offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sitecal_client.bags.bag import Bag
from sitecal_shared.errors import SitecalError, listing

if TYPE_CHECKING:
    from sitecal_client.bags.store import BagStore


@dataclass(frozen=True)
class Match:
    found: list[str]
    missing: list[str]


class FeatureSource(ABC):
    """Indexed once and never changed, so simulated sites can share one."""

    description: str
    one_vector_each = False

    @abstractmethod
    def locate(self, slide: str) -> Hashable | None:
        """Where this slide's features are, if it has any."""

    @abstractmethod
    def held(self) -> Iterable[str]:
        """The slides that have features, as the source spells them."""

    @abstractmethod
    def open(self, slide: str) -> Bag:
        """Raises `BadBag`."""

    @abstractmethod
    def fingerprint(self, slide: str) -> bytes:
        """Changes when the slide's features do."""

    def packed(self, slides: Sequence[str]) -> "BagStore | None":
        """These slides' store, if the source has one that needs no copying."""
        return None

    def file(self, slide: str) -> Path | None:
        """This slide's own file, where its tiles' coordinates may be."""
        place = self.locate(slide)
        return place if isinstance(place, Path) else None

    def match(self, slides: Sequence[str]) -> Match:
        reached: dict[Hashable, str] = {}
        missing = []
        for slide in slides:
            place = self.locate(slide)
            if place is None:
                missing.append(slide)
            elif place in reached:
                raise SitecalError(
                    f"The case table's slides {reached[place]!r} and {slide!r} both reach the "
                    f"same features in {self.description}. List each slide once."
                )
            else:
                reached[place] = slide
        return Match(list(reached.values()), missing)

    def require_some(self, slides: Sequence[str]) -> Match:
        match = self.match(slides)
        if not match.found:
            raise SitecalError(
                f"No slide in the case table has features in {self.description}.\n"
                f"  The table has: {listing(slides, 3) or 'no slides'}\n"
                f"  The features are for: {listing(sorted(self.held()), 3) or 'no slides'}\n"
                "Check that these are the right features, and the right slide column."
            )
        return match


def look_of(features: FeatureSource, slide: str) -> str:
    """What is kept of a slide's fingerprint, which may name it."""
    return hashlib.sha256(features.fingerprint(slide)).hexdigest()[:32]
