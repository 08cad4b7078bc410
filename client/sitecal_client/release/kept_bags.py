"""Where a site keeps the bags that it embedded: by patient, so that each can be erased."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from sitecal_client.bags.names import file_key
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import SiteFolder
from sitecal_shared.extraction import ExtractionRecord
from sitecal_shared.storage.atomic import write_bytes


class KeptBags:
    """embedded/<recipe>/<patient>/<slide>-<look>.h5, and the like under <recipe>/masks."""

    def __init__(self, folder: SiteFolder) -> None:
        self._root = folder.embedded
        self._hash = Forgotten(folder).keyed_hash

    def folder(self, extraction: ExtractionRecord) -> Path:
        return self._root / hashlib.sha256(extraction.model_dump_json().encode()).hexdigest()[:12]

    def name(self, patient: str, slide: str, look: str) -> str:
        return f"{self._patient(patient)}/{self._slide(slide)}-{look}"

    def bag(self, extraction: ExtractionRecord, patient: str, slide: str, look: str) -> Path:
        return self.folder(extraction) / f"{self.name(patient, slide, look)}.h5"

    def note(self, extraction: ExtractionRecord, patient: str, slide: str) -> None:
        """Of a prediction by hand, nothing else says whose slide it was."""
        path = self.folder(extraction) / self.name(patient, slide, "name")
        if not path.exists():
            write_bytes(path, slide.encode())

    def slides_of(self, patient: str) -> list[str]:
        notes = self._found(f"{self._patient(patient)}/*-name")
        return [path.read_bytes().decode() for path in notes]

    @contextmanager
    def being_filled(self) -> Iterator[None]:
        """An erasure waits for this. Read who is forgotten only once inside."""
        self._root.mkdir(mode=0o700, exist_ok=True)
        path = self._root / f"{uuid4().hex}.lock"
        try:
            with FileLock(path):
                yield
        finally:
            path.unlink(missing_ok=True)

    def erase(self, patient: str, slides: Iterable[str]) -> None:
        """Their slides go too where a mistyped id had filed them under another patient."""
        for path in list(self._root.glob("*.lock")):
            with FileLock(path):
                path.unlink(missing_ok=True)
        for own in self._found(self._patient(patient)):
            shutil.rmtree(own)
        for slide in slides:
            for file in self._found(f"*/{self._slide(slide)}-*"):
                file.unlink(missing_ok=True)

    def _found(self, pattern: str) -> set[Path]:
        return {*self._root.glob(f"*/{pattern}"), *self._root.glob(f"*/masks/{pattern}")}

    def _patient(self, patient: str) -> str:
        return self._hash("bags of", patient)[:24]

    def _slide(self, slide: str) -> str:
        return self._hash("bag", file_key(slide))[:24]
