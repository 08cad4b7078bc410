"""Which of a folder's files a case table's slide names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from sitecal_client.bags.names import TOOL_FOLDER, slide_key


class FileIndex:
    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self._root = root
        self._files: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            self._files[slide_key(file.name)].append(file)

    def __len__(self) -> int:
        return len(self._files)

    def names(self) -> Iterator[str]:
        return (files[0].name for files in self._files.values())

    def reached(self, slide: str) -> list[Path]:
        *folders, name = re.split(r"[/\\]", slide)
        files = self._files.get(slide_key(name), [])
        if folders := [folder for folder in folders if folder not in ("", ".")]:
            exact = [file for file in files if self._folders(file) == folders]
            return exact or [file for file in files if self._may_be_in(file, folders)]
        return files

    def _folders(self, file: Path) -> list[str]:
        return list(file.parent.parts[len(self._root.parts) :])

    def _may_be_in(self, file: Path, folders: list[str]) -> bool:
        """`a/S1` never reaches `b/S1.h5`, but `/scans/S1.svs` reaches `pt_files/S1.pt`."""
        own = self._folders(file)
        if own and TOOL_FOLDER.fullmatch(own[-1]) and not TOOL_FOLDER.fullmatch(folders[-1]):
            return True
        return all(mine == named for mine, named in zip(own[::-1], folders[::-1], strict=False))
