"""A site's folder: its settings, its secrets, and where everything else lies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tomli_w
from pydantic import Field

from sitecal_client.cases.columns import Columns
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.roster import Roster, create_identity
from sitecal_shared.limits import MAX_SITES
from sitecal_shared.record import Record
from sitecal_shared.roles import Role
from sitecal_shared.settings_file import read_toml, validated
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import load_document
from sitecal_shared.study import Name


class Policy(Record):
    # In a sum over two sites, each can work out the other's part.
    smallest_cohort: int = Field(default=3, ge=1, le=MAX_SITES)
    # Two sums that differ by one site reveal that site's part.
    allow_changed_cohort: bool = False


class SiteSettings(Record):
    """site.toml. A relative path starts at the site's folder."""

    version: Literal[1] = 1
    name: Name
    cases: Path
    slides: Path | None = None
    features: Path
    role: Role | None = None
    columns: Columns = Columns()
    words: dict[str, str] = Field(default_factory=dict)
    extraction: dict[str, str | float] = Field(default_factory=dict)
    policy: Policy = Policy()


@dataclass(frozen=True)
class SiteFolder:
    root: Path

    def create(self, settings: SiteSettings, *, split_key: bytes) -> str:
        """Returns the site's public identity, for the roster."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        table = settings.model_dump(mode="json", exclude_none=True)
        write_bytes(self.settings_file, tomli_w.dumps(table).encode())
        write_bytes(self._split_key, split_key, secret=True)
        return create_identity(self.identity)

    def settings(self) -> SiteSettings:
        if not self.settings_file.exists():
            raise SitecalError(
                f"{self.root} is not a site folder: it has no site.toml. After a simulation, "
                "the site folders are in OUT/sites."
            )
        return validated(SiteSettings, read_toml(self.settings_file), source=self.settings_file)

    def split_key(self) -> bytes:
        try:
            return self._split_key.read_bytes()
        except OSError as error:
            raise SitecalError(
                f"Cannot read {self._split_key}: {error.strerror}. Restore it from a backup; "
                "a new key would move patients between splits."
            ) from error

    def roster(self) -> Roster:
        return load_document(self.roster_file, Roster)

    @property
    def settings_file(self) -> Path:
        return self.root / "site.toml"

    @property
    def roster_file(self) -> Path:
        return self.root / "roster.json"

    @property
    def identity(self) -> Path:
        return self.root / "keys" / "identity"

    @property
    def node_key(self) -> Path:
        return self.root / "keys" / "node"

    @property
    def _split_key(self) -> Path:
        return self.root / "keys" / "split"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.jsonl"

    @property
    def last_error(self) -> Path:
        return self.root / "last-error.txt"

    @property
    def bags(self) -> Path:
        return self.root / "bags"

    @property
    def pipelines(self) -> Path:
        return self.root / "pipelines"

    @property
    def releases(self) -> Path:
        return self.root / "releases"

    @property
    def results(self) -> Path:
        return self.root / "results.json"

    @property
    def predictions(self) -> Path:
        return self.root / "predictions.csv"

    def tables(self, population: str) -> Path:
        """The counts behind results.json."""
        return self.root / "tables" / f"{population}.npz"

    def usage(self, pipeline: str) -> Path:
        """Which patients shaped a pipeline. Apart from it, so that releases name nobody."""
        return self.root / "usage" / f"{pipeline}.parquet"
