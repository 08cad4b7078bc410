"""The watched folder's slides. Telling what a file is means opening it, so that is done rarely."""

from contextlib import suppress
from pathlib import Path

from sitecal_client.release.new_slides import slides_in
from sitecal_client.slides.finding import visible_files
from sitecal_client.slides.folder import SlideFolder
from sitecal_shared.extraction import ExtractionRecord


class Scans:
    def __init__(self, root: Path, extraction: ExtractionRecord) -> None:
        self._root, self._extraction = root, extraction
        self._seen: dict[Path, tuple[int, int]] = {}
        self._slides: SlideFolder | None = None

    def current(self) -> SlideFolder | None:
        seen = {}
        for file in visible_files(self._root, {self._root}):
            with suppress(OSError):  # just removed, or a dead link
                status = file.stat()
                seen[file] = status.st_size, status.st_ctime_ns
        if seen != self._seen:
            self._slides, self._seen = slides_in(self._root, self._extraction), seen
        return self._slides
