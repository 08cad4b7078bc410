"""The case list and the features as last seen, read again only when they change."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from sitecal_client.bags.features import FeatureSource, open_features
from sitecal_client.bags.folder import feature_files, is_unfinished
from sitecal_client.bags.names import file_key
from sitecal_client.bags.source import look_of
from sitecal_client.daily.listing import Entry, Listing, read_listing
from sitecal_client.daily.scans import Scans
from sitecal_client.daily.tables import Cause
from sitecal_client.folder import SiteFolder, SiteSettings, WatchSettings
from sitecal_client.release.manifest import load_issue
from sitecal_client.release.release import Release
from sitecal_client.slides.folder import Stamp
from sitecal_shared.errors import SitecalError

_AWAITED = Cause.AWAITED, "It is not in the watched folder yet."
_LOCKED = (
    Cause.INCOMPLETE,
    "The extractor has not finished: TRIDENT's .lock is there, or CLAM's .pt is not.",
)


class Inbox:
    def __init__(
        self, folder: SiteFolder, settings: SiteSettings, watch: WatchSettings, release: Release
    ) -> None:
        if locked := release.pipeline.model.locked:
            raise SitecalError(
                f"The current release calibrates {locked}, which sitecal cannot run on arriving "
                "slides. Remove [watch] from site.toml and give `sitecal site predict` that "
                "model's probabilities, or choose another release: sitecal site releases --use NAME"
            )
        if release.manifest.study.of_items or release.pipeline.model.backbone:
            why = "reads pixels" if release.pipeline.model.backbone else 'has label_level = "item"'
            raise SitecalError(
                f"The current release {why}, which daily use does not support. Remove [watch] from "
                "site.toml and use `sitecal site predict`, or choose another release: "
                "sitecal site releases --use NAME"
            )
        self._read = partial(
            read_listing,
            folder,
            settings,
            watch,
            group=release.manifest.study.calibration.group,
            needs_ids=load_issue(folder, release.name).has_patient_ids,
        )
        self._tables = [folder.root / table for table in (watch.cases, watch.slides) if table]
        self._root = (folder.root / watch.features).resolve()
        self._scans = Scans(self._root, release.pipeline.extraction)
        self._table_stamps: list[Stamp] = []
        self._file_stamps: dict[str, Stamp] = {}
        self._patients_by_key: dict[str, list[str]] = {}
        self.listing = Listing({}, [])
        self.features: FeatureSource | None = None

    def refresh(self) -> set[str] | None:
        """The patients whose rows or files have changed, or None if nothing at all has."""
        table_stamps, file_stamps = [_stamp(table) for table in self._tables], self._scan()
        if slides := None if file_stamps else self._scans.current():
            file_stamps = {str(place): stamp for place, stamp in slides.stamps.items()}
        new_rows, new_files = table_stamps != self._table_stamps, file_stamps != self._file_stamps
        if not (new_rows or new_files):
            return None
        listing, features, before = self.listing, self.features, self.listing.entries
        if new_rows:
            listing = self._read()
        if new_files:
            features = (slides or open_features(self._root)) if file_stamps else None
        # Nothing below can fail, so no change is ever seen and then lost.
        changed = set()
        if new_rows:
            changed = {name for name, entry in listing.entries.items() if before.get(name) != entry}
            self._patients_by_key = defaultdict(list)
            for patient, entry in listing.entries.items():
                for slide in entry.slides:
                    self._patients_by_key[file_key(slide)].append(patient)
        for path in {path for path, _ in file_stamps.items() ^ self._file_stamps.items()}:
            is_table = path == str(self._root)
            changed.update(
                listing.entries if is_table else self._patients_by_key.get(file_key(path), ())
            )
        self.listing, self.features = listing, features
        self._table_stamps, self._file_stamps = table_stamps, file_stamps
        return changed

    def look_at(self, slide: str) -> str | tuple[Cause, str]:
        """The fingerprint of the slide's features, or why it has none."""
        try:
            if not self.features or (place := self.features.locate(slide)) is None:
                return _AWAITED
        except SitecalError:
            return Cause.FAILED, "Several files have its name. Keep one, or list its subfolder."
        if isinstance(place, Path) and is_unfinished(place):
            return _LOCKED
        return look_of(self.features, slide)

    def completed(self, entry: Entry) -> int:
        """When the last of these slides was written; 0 in a table of vectors."""
        assert self.features
        places = (str(self.features.locate(slide)) for slide in entry.slides)
        return max(self._file_stamps.get(place, (0, 0, 0))[1] for place in places)

    def unlisted(self) -> list[str]:
        if not self.features:
            return []
        if str(self._root) in self._file_stamps:
            return [name for name in self.features.held() if not self._is_listed(name)]
        start = len(str(self._root)) + 1
        return [path[start:] for path in self._file_stamps if not self._is_listed(path)]

    def _is_listed(self, path: str) -> bool:
        patients = self._patients_by_key.get(key := file_key(path), ())
        slides = [
            slide
            for patient in patients
            for slide in self.listing.entries[patient].slides
            if file_key(slide) == key
        ]
        # Listing `a/S1` says nothing for `b/S1.h5`.
        if slides and all("/" in slide or "\\" in slide for slide in slides):
            return any(self._may_reach(slide, path) for slide in slides)
        return bool(slides)

    def _may_reach(self, slide: str, path: str) -> bool:
        assert self.features
        try:
            place = self.features.locate(slide)
        except SitecalError:
            return True
        if not isinstance(place, Path):
            return place is not None
        file = Path(path)
        is_clams_twin = file.parent.name == "h5_files" and file.parents[1] == place.parents[1]
        return file == place or is_clams_twin

    def _scan(self) -> dict[str, Stamp]:
        if not self._root.is_dir():
            return {str(self._root): _stamp(self._root)}
        stamps = {}
        for entry in feature_files(self._root):
            try:
                status = entry.stat()
            except OSError:  # just removed, or a dead link
                continue
            stamps[entry.path] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return stamps


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError as error:
        raise SitecalError(
            f"Cannot read {path}: {error.strerror}. Check [watch] in site.toml."
        ) from error
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
