"""The patients whom a site has erased, as keyed hashes: enough to know them again, and no more."""

import hmac
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from filelock import FileLock

from sitecal_client.bags.names import file_key, is_marked, marks
from sitecal_client.folder import SiteFolder
from sitecal_shared.storage.documents import Document, load_if_present, save_document

if TYPE_CHECKING:
    import pandas as pd


class _Hashes(Document):
    hashes: tuple[str, ...]


class Forgotten:
    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder
        self._path = folder.forgotten
        self.hashes = self._read()

    @cached_property
    def _key(self) -> bytes:
        return self._folder.split_key()

    def has_patient(self, patient: str) -> bool:
        return bool(self.hashes) and self.keyed_hash("patient", patient) in self.hashes

    def has_slide(self, slide: str) -> bool:
        return bool(self.hashes) and self.keyed_hash("slide", file_key(slide)) in self.hashes

    def removed_from(self, rows: "pd.DataFrame") -> "pd.DataFrame":
        """Whoever has a forgotten id or, under whatever id, a forgotten slide."""
        if not self.hashes:
            return rows
        gone = rows["patient"].map(self.has_patient).astype(bool)
        if not rows.attrs.get("patient_ids", True):
            gone &= rows["patient"] != rows["slide"]  # a slide's name may be someone else's id
        if rows.attrs.get("slide_ids", True):
            gone |= rows["slide"].map(lambda slide: is_marked(slide, self._has_mark)).astype(bool)
        return rows[~rows["patient"].isin(rows["patient"][gone])].reset_index(drop=True)

    def _has_mark(self, mark: str) -> bool:
        return self.keyed_hash("mark", mark) in self.hashes

    def add(self, *, patients: Iterable[str] = (), slides: Iterable[str] = ()) -> None:
        slides = list(slides)
        new = {self.keyed_hash("patient", patient) for patient in patients}
        new |= {self.keyed_hash("slide", file_key(slide)) for slide in slides}
        new |= {self.keyed_hash("mark", mark) for mark in marks(slides)}
        if not new <= self.hashes:
            with FileLock(self._path.with_suffix(".lock")):
                self.hashes = self._read() | new
                save_document(self._path, _Hashes(hashes=tuple(sorted(self.hashes))))

    def _read(self) -> frozenset[str]:
        saved = load_if_present(self._path, _Hashes)
        return frozenset(saved.hashes if saved else ())

    def keyed_hash(self, kind: str, name: str) -> str:
        # UTF-8 never contains 0xfe, so this is no patient's split and no other purpose's key.
        message = b"\xfe" + f"{kind} {name}".encode(errors="backslashreplace")
        return hmac.digest(self._key, message, "sha256").hex()
