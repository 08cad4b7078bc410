"""Where a store of bags or pixels lives. It is only a copy, so a damaged one is made again."""

import hashlib
import re
import shutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sitecal_client.bags.source import FeatureSource
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import published, remove_drafts

Store = TypeVar("Store")

_FORMAT = 1
_NAME = re.compile(r"bags-[0-9a-f]{32}")


@dataclass(frozen=True)
class Home:
    folder: Path
    source: FeatureSource
    slides: Sequence[str]
    declared: Mapping[str, object]

    def path(self) -> Path:
        """Named after everything that the store depends on, as it is now."""
        named = _FORMAT, list(self.slides), sorted(self.declared.items())
        digest = hashlib.sha256(ascii(named).encode())
        for slide in self.slides:
            digest.update(self.source.fingerprint(slide))
        return self.folder / f"bags-{digest.hexdigest()[:32]}"

    def filled(
        self,
        *,
        write: Callable[[Path], None],
        load: Callable[[Path], Store],
        is_whole: Callable[[Path, Store], bool],
        room: str,
    ) -> Store:
        """The folder keeps one store: a new one replaces the last, once it is complete."""
        home = self.path()

        def reused() -> Store | None:
            with suppress(
                SitecalError, OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
            ):
                if is_whole(home, store := load(home)):
                    return store
            return None

        if store := reused():
            return store
        try:
            shutil.rmtree(home, ignore_errors=True)
            with published(home) as draft:
                draft.mkdir()
                write(draft)
                if self.path() != home:
                    raise SitecalError(
                        f"Files in {self.source.description} changed while they were read. "
                        "Try again when the extraction or copy has finished."
                    )
        except OSError as error:
            if store := reused():  # another process finished first
                return store
            raise SitecalError(
                f"Cannot store the bags in {self.folder} ({error.strerror}). It must be writable, "
                f"with room for {room}."
            ) from error
        store = load(home)
        _remove_all_but(home)
        return store


def _remove_all_but(home: Path) -> None:
    """Open maps of earlier stores stay valid."""
    for entry in home.parent.iterdir():
        if entry != home and _NAME.fullmatch(entry.name):
            shutil.rmtree(entry, ignore_errors=True)
    with suppress(OSError):
        remove_drafts(home.parent)
