"""Finding the slides in files, folders and tables, and naming their bags."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from openslide import OpenSlide

from sitecal_client.bags.names import slide_key
from sitecal_client.slides.slide import BadSlide, Slide
from sitecal_shared.errors import SitecalError, listing

_SLIDES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".dcm", ".qptiff"),
    *(".czi", ".isyntax", ".sdpc", ".vsi"),  # listed so that none goes unmentioned
)
_TIFFS = (".tif", ".tiff")
_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_PATH_COLUMNS = ("path", "file", "filename", "file_path", "image", "wsi", "slide", "slide_id")


@dataclass(frozen=True)
class Source:
    path: Path
    name: str  # its bag's path in the output folder, without ".h5"
    # A stray is a plain image among whole slides: a scanner's preview, or a label's photograph.
    kind: Literal["slide", "patch", "stray"]
    series: tuple[Path, ...] = ()  # a DICOM slide's other files

    def files(self) -> list[Path]:
        """All that hold its pixels."""
        path, beside = self.path, glob.escape(self.path.stem)
        patterns = {".mrxs": f"{beside}/*", ".vms": f"{beside}*", ".vmu": f"{beside}*"}
        pattern = patterns.get(path.suffix.lower())
        return [path, *self.series, *(path.parent.glob(pattern) if pattern else ())]


def find_sources(given: Sequence[Path], *, skip: Path | None = None) -> list[Source]:
    """Bags keep the subfolders that their slides have below a given folder or table."""
    found: dict[Path, Source] = {}
    for path in (Path(os.path.normpath(path.absolute())) for path in given):
        if path.is_dir():
            sources = _folder_sources(path, skip)
        elif not path.is_file():
            raise SitecalError(f"{path} does not exist. Give slides, folders or a table of files.")
        elif path.suffix.lower() in _TABLES:
            sources = [_source(file, path.parent) for file in _listed(path)]
        else:
            sources = [_source(path, path.parent)]
        if not sources:
            raise SitecalError(f"{path} holds no slides or images. Check the path.")
        for source in sources:
            found.setdefault(source.path, source)
    sources = _one_for_each_dicom_series(found.values())
    require_distinct_names(sources)
    return sources


def folder_sources(root: Path, *, skip: Path | None, whole_only: bool) -> list[Source]:
    """There may be none, and their names may clash. With `whole_only`, none is a patch."""
    return _one_for_each_dicom_series(_folder_sources(root, skip, whole_only=whole_only))


def _source(path: Path, root: Path) -> Source:
    folders = path.parent.relative_to(root).parts if path.is_relative_to(root) else ()
    suffix = path.suffix.lower()
    plain = suffix in _IMAGES or (suffix in _TIFFS and not OpenSlide.detect_format(path))
    return Source(path, "/".join([*folders, slide_key(path.name)]), "patch" if plain else "slide")


def _folder_sources(root: Path, skip: Path | None, *, whole_only: bool = False) -> list[Source]:
    seen = {root.resolve(), *([skip.resolve()] if skip else [])}
    sources = [
        _source(path, root)
        for path in visible_files(root, seen)
        # DICOM files often have no extension, or a number for one.
        if path.suffix.lower() in (*_SLIDES, *_TIFFS, *_IMAGES) or OpenSlide.detect_format(path)
    ]
    if not whole_only and all(source.kind == "patch" for source in sources):
        return sources
    # Among slides, a TIFF that OpenSlide does not recognise is a damaged slide.
    return [
        replace(source, kind="stray", name=source.path.relative_to(root).as_posix())
        if source.path.suffix.lower() in _IMAGES
        else replace(source, kind="slide")
        for source in sources
    ]


def visible_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "lost+found":
            continue
        if not path.is_dir():
            if path.is_file() or not path.exists():  # a broken link is reported, a pipe is not read
                yield path
        elif (real := path.resolve()) not in seen:
            seen.add(real)
            yield from visible_files(path, seen)


def _listed(table_path: Path) -> list[Path]:
    from sitecal_client.cases.columns import header_key
    from sitecal_client.cases.reading import open_table

    table = open_table(table_path, _PATH_COLUMNS, "the table")
    keys = [header_key(name) for name in table.header]
    columns = [keys.index(key) for key in map(header_key, _PATH_COLUMNS) if key in keys]
    if not columns:
        raise SitecalError(
            f"{table_path} has no column of files, only {listing(table.header)}. Call it 'path'."
        )
    cells = table.text({"path": columns[0]})["path"]
    return [Path(os.path.normpath(table_path.parent / cell.replace("\\", "/"))) for cell in cells]


def _one_for_each_dicom_series(sources: Iterable[Source]) -> list[Source]:
    """A DICOM slide is a file for each level, and OpenSlide reaches all of them from any one."""
    series: dict[tuple[Path, str], list[Source]] = defaultdict(list)
    for source in sources:
        series[source.path.parent, _series_id(source) or source.path.name].append(source)
    slides_in: dict[Path, int] = defaultdict(int)
    for (folder, _), files in series.items():
        slides_in[folder] += files[0].kind == "slide"
    for files in series.values():
        files[0] = replace(files[0], series=tuple(file.path for file in files[1:]))
    # Its files are called 1.dcm, 2.dcm and so on: the name that people use is the folder's.
    return [
        replace(files[0], name=files[0].name.rpartition("/")[0] or folder.name)
        if len(files) > 1 and slides_in[folder] == 1
        else files[0]
        for (folder, _), files in series.items()
    ]


def _is_utf8(path: Path) -> bool:
    try:
        return str(path).encode() == os.fsencode(path)
    except UnicodeEncodeError:
        return False


def _series_id(source: Source) -> str | None:
    if source.kind != "slide" or not _is_utf8(source.path):
        return None
    if OpenSlide.detect_format(source.path) != "dicom":
        return None
    try:
        return Slide(source.path).properties.get("dicom.SeriesInstanceUID")
    except BadSlide:
        return None


def require_distinct_names(sources: Iterable[Source]) -> None:
    named: dict[str, Path] = {}
    for source in sources:
        if not _is_utf8(source.path):
            raise SitecalError(
                f"The name {str(source.path)!a} is not UTF-8 here. Rename it, or set LANG=C.UTF-8."
            )
        # Many disks ignore letter case.
        if (other := named.setdefault(source.name.casefold(), source.path)) != source.path:
            raise SitecalError(
                f"{other} and {source.path} would both become {source.name}.h5. Rename one. If "
                "they are in different folders, you can give the folder above both instead."
            )
