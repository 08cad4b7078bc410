"""What describes a release, and which one is current. Reading these loads no model."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Self

from sitecal_client.folder import SiteFolder
from sitecal_client.release.sealed import Named, unseal
from sitecal_shared.conformal.calibration import Calibration
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.conformal.masks import MaskCalibration
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.metrics.detail import Row
from sitecal_shared.metrics.evaluation import Evaluation
from sitecal_shared.metrics.masks import MaskEvaluation
from sitecal_shared.metrics.rates import Rate
from sitecal_shared.record import Record
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import Document, load_document
from sitecal_shared.study import Study
from sitecal_shared.text import fold

CERTIFICATE = "calibration-certificate.txt"
ISSUE = "issue.json"
CURRENT = "current"


class Manifest(Named):
    site: str
    study_id: str
    study: Study
    sites: tuple[str, ...]  # on the study's roster
    pipeline_sha256: str
    calibration: Calibration | MaskCalibration
    floors: tuple[Floors, ...]  # the federation's, for each α that it published, in rising order
    parent: str | None = None  # the release that this one recalibrates
    after_alarm: int = 0  # the last drift alarm that all its calibration patients came after
    continues: str | None = None  # the first of its series, if that is another release
    updates: int = 0  # online ones, since the series began

    @property
    def series(self) -> str:
        """Online updates, and replacements after an erasure, share a drift monitor and an audit."""
        return self.continues or self.name

    @property
    def of_sets(self) -> Calibration:
        """For whatever needs sets of diagnoses."""
        if isinstance(self.calibration, MaskCalibration):
            raise SitecalError(
                f"Release {self.name} is for segmentation, which has no watcher, audit or "
                "recalibration. Draw its masks with `sitecal site predict`, or choose another "
                "release with `sitecal site releases --use NAME`."
            )
        return self.calibration

    @property
    def model(self) -> str:
        """Releases that share this give a patient the same scores."""
        return f"{self.study_id}/{self.pipeline_sha256}"

    def floors_at(self, alpha: float) -> Floors:
        """The next stricter of those published. No guarantee rests on a floor."""
        stricter = [floors for floors in self.floors if floors.alpha <= alpha]
        return (stricter or self.floors[:1])[-1].model_copy(update={"alpha": alpha})

    def is_other_site(self, name: str) -> bool:
        return bool(name) and fold(name) != fold(self.site) and fold(name) in map(fold, self.sites)


class Measured(Record):
    referred: Rate | None
    coverage: Rate | None
    reported_error: Rate | None
    reported_error_by_label: tuple[Row, ...]
    masks: MaskEvaluation | None = None

    @classmethod
    def of(cls, evaluation: Evaluation) -> Self:
        return cls(**{name: getattr(evaluation, name) for name in cls.model_fields})


class Lineage(Record):
    """What a release remembers of those before it."""

    # The pipeline that later adapters must stay near, if that is not this release's own.
    anchor: str | None = None
    adapted_after_alarm: int = 0  # the last drift alarm that its adapter's patients came after
    parent_referred: Rate | None = None
    tighter_gate: float | None = None  # an earlier release's cut-off, while this one's is looser


class Issue(Document):
    """What a certificate says besides the guarantee. No prediction depends on it."""

    time: datetime
    origin: str  # how the release came about, in a sentence or two
    adaptation: AdaptationOutcome
    has_patient_ids: bool
    held_out: Measured
    test: Measured | None = None
    lineage: Lineage = Lineage()


def release_names(folder: SiteFolder) -> list[str]:
    return sorted(path.name for path in folder.releases.glob("[0-9a-f]*") if path.is_dir())


@contextmanager
def unless_removed(folder: SiteFolder, name: str) -> Iterator[None]:
    """For a reader without the site's lock: an update or an erasure may remove the release."""
    try:
        yield
    except SitecalError:
        if (folder.releases / name).exists():
            raise


def current_name(folder: SiteFolder) -> str | None:
    current = folder.releases / CURRENT
    if not current.exists():
        return None
    return current.read_text(encoding="ascii", errors="replace").strip()


def make_current(folder: SiteFolder, name: str) -> None:
    write_bytes(folder.releases / CURRENT, f"{name}\n".encode())


def load_manifest(folder: SiteFolder, name: str | None = None) -> Manifest:
    """Of the named release, or the current one."""
    names = release_names(folder)
    if not names:
        raise SitecalError(f"{folder.root} has no release yet. Finish a study first.")
    name = name or current_name(folder)
    if name not in names:
        raise SitecalError(
            f"{folder.root} has no {f'release {name!r}' if name else 'current release'}. It has "
            f"{listing(names)}. To see each one's study, run `sitecal site releases`, and to "
            "choose one, run: sitecal site releases --use NAME"
        )
    return unseal(folder.releases, name, Manifest)


def load_issue(folder: SiteFolder, name: str) -> Issue:
    return load_document(folder.releases / name / ISSUE, Issue)
