"""A folder of slides, given where features would be."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sitecal_client.bags.bag import BadBag, Bag
from sitecal_client.bags.index import FileIndex
from sitecal_client.bags.source import FeatureSource
from sitecal_client.slides.finding import Source, folder_sources
from sitecal_shared.errors import SitecalError, listing

Stamp = tuple[int, int, int]


class SlideFolder(FeatureSource):
    """As it was when listed. Slides are matched to a case table just as their bags would be."""

    def __init__(self, root: Path, *, whole_only: bool = False, skip: Path | None = None) -> None:
        self.description = str(root)
        self._root = root.resolve()
        self._sources = {
            self._place(source): source
            for source in folder_sources(self._root, skip=skip, whole_only=whole_only)
            if source.kind != "stray"
        }
        self._index = FileIndex(self._root, self._sources)
        self.stamps = {place: _stamp(source) for place, source in self._sources.items()}

    def locate(self, slide: str) -> Path | None:
        if len(places := self._index.reached(slide)) > 1:
            raise SitecalError(
                f"Slide {slide!r} has several files in {self.description}: "
                f"{listing(place.relative_to(self._root) for place in places)}. Keep one, or put "
                "the subfolder in the slide column."
            )
        return places[0] if places else None

    def held(self) -> Iterable[str]:
        return self._index.names()

    def open(self, slide: str) -> Bag:
        raise BadBag("not been embedded yet")

    def fingerprint(self, slide: str) -> bytes:
        place = self._found(slide)
        return ascii((place.relative_to(self._root).as_posix(), self.stamps[place])).encode()

    def source(self, slide: str) -> Source:
        return self._sources[self._found(slide)]

    def has_changed(self, slide: str) -> bool:
        return _stamp(self.source(slide)) != self.stamps[self._found(slide)]

    def _found(self, slide: str) -> Path:
        if (place := self.locate(slide)) is None:
            raise KeyError(slide)
        return place

    def _place(self, source: Source) -> Path:
        """A DICOM series may go by its folder's name."""
        return self._root / source.name if source.series else source.path


def _stamp(source: Source) -> Stamp:
    """Bytes, latest change and files. Not the change time, or `chmod -R` would cost days."""
    found = []
    for file in source.files():
        with suppress(OSError):
            found.append(file.stat())
    latest = max((status.st_mtime_ns for status in found), default=0)
    return sum(status.st_size for status in found), latest, len(found)
