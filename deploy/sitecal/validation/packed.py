"""Features that are packed once, for every site of every run."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from sitecal.validation.variants import digest
from sitecal_client.bags.bag import Bag
from sitecal_client.bags.features import FeatureSource, open_features
from sitecal_client.bags.homes import Home
from sitecal_client.bags.store import BagStore, open_store, pack
from sitecal_shared.record import Record


class Packing(Record):
    source: Path
    home: Path
    slides: tuple[str, ...]  # by site and then as a site orders them, so each site's are adjacent
    sha256: str


def pack_once(path: Path, source: FeatureSource, slides: Sequence[str], parent: Path) -> Packing:
    folder = parent / digest(str(path))[:12]
    store = pack(source, slides, folder)
    content = hashlib.sha256(store.record.model_dump_json().encode())
    for array in (store.offsets, store.tiles):
        content.update(array.data)
    home = Home(folder, source, slides, {}).path()
    return Packing(source=path, home=home, slides=tuple(slides), sha256=content.hexdigest())


class Packed(FeatureSource):
    """Gives each site a view of one store. Workers share its pages."""

    def __init__(self, packing: Packing) -> None:
        self.description = str(packing.source)
        self.store = open_store(packing.home, packing.slides)
        self._path = packing.source
        self._rows = {slide: row for row, slide in enumerate(packing.slides)}

    def packed(self, slides: Sequence[str]) -> BagStore | None:
        store, first = self.store, self._rows[slides[0]]
        rows = slice(first, first + len(slides))
        if store.slides[rows] != tuple(slides):
            return None
        offsets = store.offsets[first : rows.stop + 1]
        return replace(
            store,
            slides=store.slides[rows],
            tiles=store.tiles[offsets[0] : offsets[-1]],
            offsets=offsets - offsets[0],
            source=self,
            means=store.means[rows],
            mean_squares=store.mean_squares[rows],
        )

    def locate(self, slide: str) -> Hashable | None:
        return self._rows.get(slide)

    def held(self) -> Iterable[str]:
        return self.store.slides

    def open(self, slide: str) -> Bag:
        return self._original.open(slide)

    def file(self, slide: str) -> Path | None:
        return self._original.file(slide)

    def fingerprint(self, slide: str) -> bytes:
        return self._original.fingerprint(slide)

    @cached_property
    def _original(self) -> FeatureSource:
        return open_features(self._path)
