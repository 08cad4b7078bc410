"""Where each slide's tiles lie in the bag store: all of them, or those that a filter keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from sitecal_client.training.selection import Selection, capped, select
from sitecal_shared.arrays import Flags, Ints


@dataclass(frozen=True)
class AllRows:
    starts: Ints
    counts: Ints

    def lengths(self, slides: Ints) -> Ints:
        return self.counts[slides]

    def select(self, slides: Ints, most: int | None, rng: np.random.Generator | None) -> Selection:
        return select(self.starts[slides], self.counts[slides], most, rng)


@dataclass(frozen=True)
class KeptRows:
    """A slide is filtered once, when it is first needed. Only its kept tiles' places are held."""

    every: AllRows
    stays: Callable[[Selection], Flags]  # given one whole slide
    _places: dict[int, NDArray[np.int32]] = field(default_factory=dict)

    def lengths(self, slides: Ints) -> Ints:
        return np.array([len(self._kept(slide)) for slide in slides.tolist()], dtype=np.int64)

    def select(self, slides: Ints, most: int | None, rng: np.random.Generator | None) -> Selection:
        lengths = self.lengths(slides)
        chosen = select(np.zeros_like(lengths), lengths, most, rng)
        by_slide = np.split(chosen.rows, capped(lengths, most).cumsum()[:-1])
        places = [self._kept(s)[own] for s, own in zip(slides.tolist(), by_slide, strict=True)]
        return replace(chosen, rows=self.every.starts[slides][chosen.bag] + np.concatenate(places))

    def _kept(self, slide: int) -> NDArray[np.int32]:
        if slide not in self._places:
            whole = self.every.select(np.array([slide]), None, None)
            self._places[slide] = np.flatnonzero(self.stays(whole)).astype(np.int32)
        return self._places[slide]
