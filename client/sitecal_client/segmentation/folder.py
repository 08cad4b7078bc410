"""A folder of images and their masks."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from sitecal_client.bags.index import FileIndex
from sitecal_client.bags.names import slide_key
from sitecal_client.slides.folder import SlideFolder
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.text import fold

_FOLDERS = {"masks", "mask"}
_ENDING = re.compile(r"[_-](mask|anno)$", re.IGNORECASE)  # the second is GlaS's
WHERE = "as masks/NAME.png, or beside the image as NAME_mask.png"


class AnnotatedFolder(SlideFolder):
    """A mask is never taken for an image. `named` files are masks, wherever they lie."""

    def __init__(
        self, root: Path, *, whole_only: bool = False, named: Collection[Path] = ()
    ) -> None:
        super().__init__(root, whole_only=whole_only)
        self.root = self._root
        masks = {place for place in self._sources if place in named or self._is_mask(place)}
        self._index = FileIndex(self._root, [p for p in self._sources if p not in masks])
        self._masks: dict[str, list[Path]] = {}
        for place in sorted(masks):
            self._masks.setdefault(self._key(place), []).append(place)

    def mask(self, slide: str) -> Path | None:
        places = self._masks.get(self._key(self._found(slide)), [])
        if len(places) > 1:
            raise SitecalError(
                f"Image {slide!r} has several masks in {self.description}: "
                f"{listing(place.relative_to(self._root) for place in places)}. Keep one."
            )
        return places[0] if places else None

    def _is_mask(self, place: Path) -> bool:
        folders = map(fold, place.relative_to(self._root).parts[:-1])
        marked = not _FOLDERS.isdisjoint(folders) or bool(_ENDING.search(slide_key(place.name)))
        return marked and self._sources[place].kind == "patch"

    def _key(self, place: Path) -> str:
        """The same for images/a/1.jpg, masks/a/1.png and a/1_mask.png."""
        folders = map(fold, place.relative_to(self._root).parts[:-1])
        own = [name for name in folders if name not in {*_FOLDERS, "images", "image"}]
        return "/".join([*own, fold(_ENDING.sub("", slide_key(place.name)))])


class MaskFolder(AnnotatedFolder):
    """For a study that learns from the masks. `cases` is from `read_cases`."""

    def __init__(self, root: Path | pd.DataFrame | None, cases: pd.DataFrame) -> None:
        if not isinstance(root, Path) or not root.is_dir():
            given = f", and {root} is none" if isinstance(root, Path) else ""
            raise SitecalError(
                f"Segmentation needs a folder of images{given}. Give it as --features or, at a "
                "site, as `images` in site.toml."
            )
        self._named: dict[str, Path | None] = {}
        if "mask" in cases:
            base, cells = root.resolve(), zip(cases["slide"], cases["mask"], strict=True)
            self._named = {s: base / cell.replace("\\", "/") if cell else None for s, cell in cells}
        super().__init__(root, named=set(filter(None, self._named.values())))
        if not self.stamps:
            raise SitecalError(
                f"Segmentation reads images, not features, and {root} holds no images. Give their "
                "folder as --features or, at a site, as `images` in site.toml."
            )

    def mask(self, slide: str) -> Path | None:
        return self._named[slide] if self._named else super().mask(slide)

    def require_masks(self, slides: list[str]) -> None:
        """Every image has one, unless none has or the table says so."""
        masks = {slide: self.mask(slide) for slide in slides}
        if absent := [path for path in masks.values() if path and not path.is_file()]:
            raise SitecalError(
                f"The mask column names {len(absent):,} file(s) that do not exist: "
                f"{listing(absent, 3)}. Give each path from {self.description}."
            )
        without = [slide for slide, path in masks.items() if path is None]
        if not self._named and 0 < len(without) < len(slides):
            raise SitecalError(
                f"{len(without):,} of {len(slides):,} images have no mask in {self.description}: "
                f"{listing(without)}. Add each {WHERE}. If they are not annotated, name the "
                "others' masks in a column called 'mask', and leave theirs blank."
            )

    def fingerprint(self, slide: str) -> bytes:
        if (mask := self.mask(slide)) is None:
            return super().fingerprint(slide)
        status = mask.stat()
        stamp = mask.parts[len(self._root.parts) :], status.st_size, status.st_mtime_ns
        return super().fingerprint(slide) + ascii(stamp).encode()
