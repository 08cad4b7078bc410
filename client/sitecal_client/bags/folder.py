"""A folder with one feature file for each slide."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from sitecal_client.bags.bag import BadBag, Bag
from sitecal_client.bags.hdf5 import open_hdf5
from sitecal_client.bags.names import slide_key
from sitecal_client.bags.source import FeatureSource
from sitecal_shared.errors import SitecalError, listing

FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt")
OWN_RECIPE = "recipe.json"  # marks a folder that `sitecal embed` filled
_TOOL_FOLDER = re.compile(r"h5_files|pt_files|(slide_)?features_.+")


class FeatureFolder(FeatureSource):
    def __init__(self, root: Path) -> None:
        self.description = str(root)
        self._root = root.resolve()
        self._files: dict[str, list[Path]] = defaultdict(list)
        for entry in feature_files(self._root):
            self._files[slide_key(entry.name)].append(Path(entry.path))
        if not self._files:
            raise SitecalError(
                f"{root} holds no .h5 or .pt feature files. "
                "Give the folder that the feature extractor wrote."
            )

    def locate(self, slide: str) -> Path | None:
        *folders, name = re.split(r"[/\\]", slide)
        files = self._files.get(slide_key(name), [])
        if folders := [folder for folder in folders if folder not in ("", ".")]:
            exact = [file for file in files if self._folders(file) == folders]
            files = exact or [file for file in files if self._may_be_in(file, folders)]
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
        return (files[0].name for files in self._files.values())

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

    def _folders(self, file: Path) -> list[str]:
        return list(file.parent.parts[len(self._root.parts) :])

    def _may_be_in(self, file: Path, folders: list[str]) -> bool:
        """`a/S1` never reaches `b/S1.h5`, but `/scans/S1.svs` reaches `pt_files/S1.pt`."""
        own = self._folders(file)
        if own and _TOOL_FOLDER.fullmatch(own[-1]) and not _TOOL_FOLDER.fullmatch(folders[-1]):
            return True
        return all(mine == named for mine, named in zip(own[::-1], folders[::-1], strict=False))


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
