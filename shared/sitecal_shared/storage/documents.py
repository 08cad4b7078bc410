"""JSON documents that carry their format's version."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from sitecal_shared.errors import SitecalError, explain
from sitecal_shared.record import Record
from sitecal_shared.storage.atomic import write_bytes


class Document(Record):
    """A subclass raises `version` when its fields change, and migrates what came before."""

    version: int = 1


D = TypeVar("D", bound=Document)


def save_document(path: Path, document: Document) -> None:
    write_bytes(path, document.model_dump_json(indent=1).encode())


def load_document(path: Path, kind: type[D], content: bytes | None = None) -> D:
    """`content` is the file's, for a caller who has read and checked it already."""
    try:
        content = path.read_bytes() if content is None else content
        version = json.loads(content)["version"]
        if version > kind.model_fields["version"].default:
            raise SitecalError(f"{path} has format {version}, from a newer sitecal. Upgrade it.")
        return kind.model_validate_json(content)
    except ValidationError as error:
        raise SitecalError(
            f"{path} is damaged. Restore it from a backup.\n{explain(error)}"
        ) from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise SitecalError(f"Cannot read {path} ({error}). Restore it from a backup.") from error


def load_if_present(path: Path, kind: type[D]) -> D | None:
    """Asking first whether it exists would not do: another process may then remove it."""
    try:
        return load_document(path, kind)
    except SitecalError as error:
        if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
            return None
        raise
