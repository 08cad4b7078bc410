"""A cohort's bags, repacked once into one memory-mapped array."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from sitecal_client.bags.bag import BadBag, Bag
from sitecal_client.bags.copying import Copied, Halves, checksum, copy_bags
from sitecal_client.bags.homes import Home
from sitecal_client.bags.records import agree, normalised
from sitecal_client.bags.source import FeatureSource
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.extraction import ExtractionRecord
from sitecal_shared.storage.documents import Document, load_document, save_document

_MANIFEST, _TILES, _INDEX = "manifest.json", "tiles.f16", "index.npz"


class _Manifest(Document):
    record: ExtractionRecord
    checksum: int


@dataclass(frozen=True, eq=False)
class BagStore:
    slides: tuple[str, ...]
    tiles: Halves  # every tile × width, mapped read-only
    offsets: Ints  # slide i has the rows from offsets[i] to offsets[i + 1]
    means: Floats  # slides × width, of the stored values
    mean_squares: Floats
    record: ExtractionRecord
    source: FeatureSource | None = None  # which has the tiles' coordinates, if anything does

    @property
    def width(self) -> int:
        return self.record.space.width

    def bag(self, index: int) -> Halves:
        return self.tiles[self.offsets[index] : self.offsets[index + 1]]


def pack(
    source: FeatureSource,
    slides: Sequence[str],
    folder: Path,
    *,
    declared: Mapping[str, object] | None = None,
) -> BagStore:
    """Store these slides' bags in `folder`, unless they are there already."""
    if missing := source.require_some(slides).missing:
        raise SitecalError(
            f"{source.description} has no features for {len(missing)} of the slides: "
            f"{listing(missing)}. Extract them, or remove them from the case table."
        )
    if store := source.packed(slides):
        return store
    declared = normalised(declared or {})
    store = Home(folder, source, slides, declared).filled(
        write=partial(_write, source, slides, declared),
        load=partial(open_store, slides=slides),
        is_whole=_is_whole,
        room="two bytes for each value of the features",
    )
    return replace(store, source=source)


def _is_whole(home: Path, store: BagStore) -> bool:
    recorded = load_document(home / _MANIFEST, _Manifest).checksum
    return checksum(home / _TILES, store.offsets, store.width) == recorded


def open_store(home: Path, slides: Sequence[str]) -> BagStore:
    """One that `pack` has just made or checked."""
    manifest = load_document(home / _MANIFEST, _Manifest)
    with (home / _INDEX).open("rb") as file, np.load(file) as index:
        offsets, means, mean_squares = index["offsets"], index["means"], index["mean_squares"]
    shape = (int(offsets[-1]), manifest.record.space.width)
    tiles = np.memmap(home / _TILES, np.float16, "r", shape=shape)
    return BagStore(tuple(slides), tiles, offsets, means, mean_squares, manifest.record)


def _write(
    source: FeatureSource, slides: Sequence[str], declared: Mapping[str, object], draft: Path
) -> None:
    bags, faults = survey(source, slides)
    if not bags:
        raise refusal(faults, slides)
    width = next(iter(bags.values())).width
    record = agree({slide: bag.recorded for slide, bag in bags.items()}, declared, width)
    if source.one_vector_each or any(bag.tiles > 1 for bag in bags.values()):
        kind = "one vector for each slide" if source.one_vector_each else "tiles"
        record = record.model_copy(update={"bags": kind})

    # Copied even after faults in the survey, so that one error names every bad bag.
    offsets, copied, bad_values = read_through(bags, draft / _TILES)
    if faults := faults | bad_values:
        raise refusal(faults, slides)
    np.savez(draft / _INDEX, offsets=offsets, means=copied.means, mean_squares=copied.mean_squares)
    save_document(draft / _MANIFEST, _Manifest(record=record, checksum=copied.checksum))


def read_through(bags: Mapping[str, Bag], path: Path | None) -> tuple[Ints, Copied, dict[str, str]]:
    """The bags' offsets and sums, and what is wrong with each slide's values."""
    offsets = np.cumsum([0, *(bag.tiles for bag in bags.values())], dtype=np.int64)
    copied = copy_bags(list(bags.values()), offsets, path)
    names = list(bags)
    faults = {names[index]: fault for index, fault in copied.faults.items()}
    if len(copied.faded) == len(bags):
        faults |= dict.fromkeys(names, "values too near zero to store, which need scaling up")
    return offsets, copied, faults


def survey(source: FeatureSource, slides: Sequence[str]) -> tuple[dict[str, Bag], dict[str, str]]:
    """The bags that open and have the commonest width, and what is wrong with the rest."""
    bags, faults = {}, {}
    for slide in slides:
        try:
            bags[slide] = source.open(slide)
        except BadBag as fault:
            faults[slide] = str(fault)
    for width, _ in Counter(bag.width for bag in bags.values()).most_common(1):
        for slide in [slide for slide, bag in bags.items() if bag.width != width]:
            faults[slide] = f"width {bags.pop(slide).width}, where the rest have {width}"
    return bags, faults


def refusal(faults: Mapping[str, str], slides: Sequence[str]) -> SitecalError:
    slides_by_fault = defaultdict(list)
    for slide in slides:
        if slide in faults:
            slides_by_fault[faults[slide]].append(slide)
    # Where every slide has one fault, the names add nothing.
    lines = (
        f"  {fault}: {listing(named, 5 if len(named) == len(slides) else len(named))}.\n"
        for fault, named in slides_by_fault.items()
    )
    cure = ", or remove those slides from the case table" if len(faults) < len(slides) else ""
    return SitecalError(
        f"The features of {len(faults)} of {len(slides)} slides cannot be used:\n{''.join(lines)}"
        f"Extract them again{cure}."
    )
