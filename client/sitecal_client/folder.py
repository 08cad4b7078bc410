"""A site's folder: its settings, its secrets, and where everything else lies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import tomli_w
from filelock import FileLock
from pydantic import Field

from sitecal_client.cases.columns import Columns
from sitecal_client.embedding.recipe import Setup
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.fingerprint import Fingerprint
from sitecal_shared.identity.roster import create_identity
from sitecal_shared.limits import MAX_SITES, MAX_TABLE_ROWS
from sitecal_shared.metrics.rates import MIN_PATIENTS
from sitecal_shared.monitoring.settings import MonitoringSettings
from sitecal_shared.protocol.membership import DEFAULT_COHORT
from sitecal_shared.protocol.pinned import StudyId
from sitecal_shared.record import Record
from sitecal_shared.results import Figure
from sitecal_shared.roles import Role
from sitecal_shared.settings.base import Name
from sitecal_shared.settings.locked import LockedModel
from sitecal_shared.settings.publication import Part, PublicationSettings
from sitecal_shared.settings_file import read_toml, validated
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.study import Study
from sitecal_shared.web.settings import WebSettings


class Policy(Record):
    smallest_cohort: int = Field(default=DEFAULT_COHORT, ge=1, le=MAX_SITES)
    # Two sums that differ by one site, or by a few patients, reveal their part.
    allow_changed_cohort: bool = False
    # The fewest patients behind any figure that the coordinator keeps.
    smallest_cell: int = Field(default=MIN_PATIENTS, ge=MIN_PATIENTS, le=MAX_TABLE_ROWS)
    named_figures: tuple[Figure, ...] = get_args(Figure)
    # Fingerprints. Any study among these very sites is approved without the operator.
    approved_rosters: tuple[Fingerprint, ...] = ()
    # Whether that extends to a study with a publication table, which has exact counts.
    approve_publications: bool = False
    published_parts: tuple[Part, ...] = get_args(Part)
    # In a publication table, in place of `smallest_cell`. The study's own applies if larger.
    smallest_published_cell: int | None = Field(default=None, ge=1, le=MAX_TABLE_ROWS)

    def in_study(self, study: Study) -> "Policy":
        """Beside a publication table's counts, even rounded figures would give away their own."""
        return self.model_copy(update={"named_figures": ()}) if study.publication else self

    def published_cell(self, asked: PublicationSettings) -> int:
        return max(asked.smallest_cell, self.smallest_published_cell or self.smallest_cell)


class ExternalModel(LockedModel):
    """A model whose probabilities this site holds."""

    probabilities: Path | None = None  # None: they are in the case table
    columns: Columns = Columns()  # of that file
    class_columns: dict[str, str] = Field(default_factory=dict)


class CoordinatorSettings(Record):
    address: str  # host:port


class WatchSettings(Record):
    """Where new patients arrive."""

    cases: Path
    features: Path
    slides: Path | None = None
    every_seconds: float = Field(default=30, gt=0, le=86_400)
    audit_share: float = Field(default=0.1, ge=0, le=1)


class SiteSettings(Record):
    """site.toml. A relative path starts at the site's folder."""

    version: Literal[1] = 1
    name: Name
    cases: Path
    slides: Path | None = None
    features: Path | None = None
    images: Path | None = None  # patches or slides, for a study of pixels. None: `features`
    external: tuple[ExternalModel, ...] = ()
    # Studies of which this folder has no record, and whose patients the split column marks.
    marked_studies: tuple[StudyId, ...] = ()
    role: Role | None = None
    columns: Columns = Columns()
    words: dict[str, str] = Field(default_factory=dict)
    extraction: dict[str, str | float] = Field(default_factory=dict)
    embedding: Setup = Setup()  # for new patients' slides; the release supplies the recipe
    policy: Policy = Policy()
    coordinator: CoordinatorSettings | None = None
    watch: WatchSettings | None = None
    monitoring: MonitoringSettings = MonitoringSettings()
    web: WebSettings = WebSettings()
    synthetic: bool = False  # a demonstration: every page of the worklist says so


class StudyFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.opened = root / "opened.json"
        self.cases = root / "cases.parquet"
        self.splits = root / "splits.csv"
        self.missing = root / "missing.csv"
        self.rounds = root / "rounds"
        self.predictions = root / "predictions.csv"
        self.results = root / "results.json"

    def tables(self, population: str) -> Path:
        """The counts behind results.json."""
        return self.root / "tables" / f"{population}.npz"


@dataclass(frozen=True)
class SiteFolder:
    root: Path

    def create(self, settings: SiteSettings, *, split_key: bytes) -> str:
        """Returns the site's public identity, for the roster."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        table = settings.model_dump(mode="json", exclude_none=True)
        write_bytes(self.settings_file, tomli_w.dumps(table).encode())
        write_bytes(self.split_key_file, split_key, secret=True)
        return create_identity(self.identity)

    def settings(self) -> SiteSettings:
        if not self.settings_file.exists():
            raise SitecalError(
                f"{self.root} is not a site folder: it has no site.toml. Check --dir, or make one "
                "with `sitecal site join`. A simulation's are in OUT/sites."
            )
        return validated(SiteSettings, read_toml(self.settings_file), source=self.settings_file)

    def split_key(self) -> bytes:
        try:
            return self.split_key_file.read_bytes()
        except OSError as error:
            raise SitecalError(
                f"Cannot read {self.split_key_file}: {error.strerror}. Restore it from a backup; "
                "a new key would move patients between splits."
            ) from error

    def study(self, study_id: str) -> StudyFolder:
        return StudyFolder(self.root / "studies" / study_id)

    def studies(self) -> list[StudyFolder]:
        return [StudyFolder(path) for path in sorted(self.root.glob("studies/*/"))]

    def lock(self) -> FileLock:
        """Held by a step of a study, and by whatever changes releases or erases a patient."""
        return FileLock(self.root / "site.lock")

    @property
    def settings_file(self) -> Path:
        return self.root / "site.toml"

    @property
    def proposals(self) -> Path:
        return self.root / "proposals"

    @property
    def ca_certificate(self) -> Path:
        return self.root / "coordinator-ca.crt"

    @property
    def identity(self) -> Path:
        return self.root / "keys" / "identity"

    @property
    def node_key(self) -> Path:
        return self.root / "keys" / "node"

    @property
    def split_key_file(self) -> Path:
        return self.root / "keys" / "split"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.jsonl"

    @property
    def sums(self) -> Path:
        return self.root / "sums"

    @property
    def forgotten(self) -> Path:
        return self.root / "forgotten.json"

    @property
    def last_error(self) -> Path:
        return self.root / "last-error.txt"

    @property
    def bags(self) -> Path:
        return self.root / "bags"

    @property
    def embedded(self) -> Path:
        return self.root / "embedded"

    @property
    def pipelines(self) -> Path:
        return self.root / "pipelines"

    @property
    def releases(self) -> Path:
        return self.root / "releases"

    @property
    def predictions(self) -> Path:
        """A copy of the latest study's, as are splits.csv and results.json beside it."""
        return self.root / "predictions.csv"

    def usage(self, pipeline: str) -> Path:
        """Which patients shaped a pipeline. Apart from it, so that releases name nobody."""
        return self.root / "usage" / f"{pipeline}.parquet"
