"""A folder with one feature file for each slide."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from sitecal_client.bags.bag import BadBag, Bag
from sitecal_client.bags.hdf5 import open_hdf5
from sitecal_client.bags.index import FileIndex
from sitecal_client.bags.source import FeatureSource
from sitecal_shared.errors import SitecalError, listing

FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt")
OWN_RECIPE = "recipe.json"  # marks a folder that `sitecal embed` filled


class FeatureFolder(FeatureSource):
    def __init__(self, root: Path) -> None:
        self.description = str(root)
        self._root = root.resolve()
        self._index = FileIndex(self._root, map(Path, feature_files(self._root)))
        if not self._index:
            raise SitecalError(
                f"{root} holds no .h5 or .pt feature files. "
                "Give the folder that `sitecal embed`, or another extractor, wrote."
            )

    def locate(self, slide: str) -> Path | None:
        files = self._index.reached(slide)
        if len(files) > 1:
            # CLAM saves each slide twice; the tensor comes last, so it is complete.
            tensors = {file.parent.parent for file in files if file.parent.name == "pt_files"}
            files = [
                file
                for file in files
                if not (file.parent.name == "h5_files" and file.parent.parent in tensors)
            ]
        if len(files) > 1:
            raise SitecalError(
                f"Slide {slide!r} has several feature files in {self.description}: "
                f"{listing(file.relative_to(self._root) for file in files)}. Give the one folder "
                "that holds the features to use, or put the subfolder in the slide column."
            )
        return files[0] if files else None

    def held(self) -> Iterable[str]:
        return self._index.names()

    def open(self, slide: str) -> Bag:
        path = self._path(slide)
        if is_unfinished(path):
            raise BadBag("an unfinished file (TRIDENT left a .lock, or CLAM wrote no .pt)")
        if path.suffix.lower() != ".pt":
            return open_hdf5(path)
        from sitecal_client.bags.tensors import open_tensor  # torch takes seconds to import

        return open_tensor(path)

    def fingerprint(self, slide: str) -> bytes:
        path = self._path(slide)
        state = (str(path), _stamp(path), _stamp(path.with_name("info.json")), is_unfinished(path))
        return ascii(state).encode()

    def _path(self, slide: str) -> Path:
        if (path := self.locate(slide)) is None:
            raise KeyError(slide)
        return path


def has_feature_files(folder: Path) -> bool:
    """Or had them: a folder that `sitecal embed` filled is never taken for one of slides."""
    return (folder / OWN_RECIPE).exists() or any(feature_files(folder))


def feature_files(folder: Path, seen: set[Path] | None = None) -> Iterator[os.DirEntry[str]]:
    seen = seen or {folder.resolve()}
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise SitecalError(f"Cannot list {folder} ({error.strerror}). Allow reading it.") from error
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            if entry.name.lower().endswith(FEATURE_SUFFIXES):
                yield entry
            continue
        path = folder / entry.name
        # CLAM and TRIDENT keep bare coordinates in `patches`.
        if entry.name == "patches" and not any((up / OWN_RECIPE).exists() for up in path.parents):
            continue
        if entry.name != "lost+found" and (real := path.resolve()) not in seen:
            seen.add(real)
            yield from feature_files(path, seen)


def is_unfinished(path: Path) -> bool:
    if path.with_name(f"{path.name}.lock").exists():
        return True
    tensors = path.parent.with_name("pt_files") if path.parent.name == "h5_files" else None
    return (
        tensors is not None
        and not (tensors / f"{path.stem}.pt").exists()
        and any(tensors.glob("*.pt"))
    )


def _stamp(path: Path) -> tuple[int, ...]:
    """The change time catches a file replaced by `cp -p` or `rsync -t`."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
