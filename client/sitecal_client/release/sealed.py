"""Folders named by the hash of their manifest, so that any change to one is noticed."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import published, write_bytes
from sitecal_shared.storage.documents import Document, load_document

N = TypeVar("N", bound="Named")

MANIFEST = "manifest.json"
NAME_LENGTH = 16


class Named(Document):
    """By the hash of its file. A later version would write that file otherwise, if only by a new
    setting's default, so one that was read keeps the hash of what was read."""

    @property
    def name(self) -> str:
        return short(self._digest)

    @cached_property
    def _digest(self) -> str:
        return digest_of(manifest_bytes(self))

    @classmethod
    def read(cls, path: Path, content: bytes) -> Self:
        found = load_document(path, cls, content)
        vars(found)["_digest"] = digest_of(content)
        return found

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        vars(copy).pop("_digest", None)
        return copy


def manifest_bytes(manifest: Document) -> bytes:
    return manifest.model_dump_json(indent=1).encode()


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def short(digest: str) -> str:
    return digest[:NAME_LENGTH]


def seal(parent: Path, manifest: Document, files: Mapping[str, bytes]) -> str:
    """Write the folder whole, or leave an identical one as it is. Returns the manifest's hash."""
    content = manifest_bytes(manifest)
    digest = digest_of(content)
    if not (parent / short(digest)).exists():
        with published(parent / short(digest)) as draft:
            for name, data in {MANIFEST: content, **files}.items():
                write_bytes(draft / name, data)
    return digest


def unseal(parent: Path, digest: str, kind: type[N]) -> N:
    path = parent / short(digest) / MANIFEST
    return kind.read(path, verified(path, digest))


def verified(path: Path, digest: str) -> bytes:
    """`digest` is a whole SHA-256, or a folder's name."""
    cure = (
        "A guarantee holds only for the pipeline that was calibrated: restore the file from a "
        "backup, or run the study again."
    )
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SitecalError(f"Cannot read {path}: {error.strerror}. {cure}") from error
    if digest not in (actual := digest_of(content), short(actual)):
        raise SitecalError(f"{path} has changed since it was frozen. {cure}")
    return content
