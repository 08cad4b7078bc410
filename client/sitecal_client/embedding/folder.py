"""The output folder, which processes on any number of machines may fill at once."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

import pandas as pd
from filelock import BaseFileLock, FileLock, Timeout

from sitecal_client.bags.folder import OWN_RECIPE
from sitecal_client.cases.export import write_csv
from sitecal_client.embedding.bag_file import Counts
from sitecal_client.embedding.recipe import TOOL, Recipe
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.storage.documents import Document, load_if_present, save_document

# From least to most informative, for when two processes speak of one slide.
Status = Literal[
    "not reached", "busy elsewhere", "ignored", "refused", "no tissue", "done earlier", "embedded"
]
STATUSES: tuple[Status, ...] = get_args(Status)


class Outcome(Record):
    name: str
    slide: Path
    status: Status
    reason: str = ""
    counts: Counts | None = None
    mpp: float | None = None
    reader: str = ""
    precision: str = ""

    @property
    def has_bag(self) -> bool:
        return self.status in ("embedded", "done earlier")


class _SavedRecipe(Document):
    tool: str
    recipe: Recipe


class _Summary(Document):
    outcomes: dict[str, Outcome]


class BagFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.summary = root / "summary.csv"
        self._private = root / ".sitecal"
        self._claims: dict[str, BaseFileLock] = {}

    def bag(self, name: str) -> Path:
        return self.root / f"{name}.h5"

    def mask(self, name: str) -> Path:
        return self.root / "masks" / f"{name}.jpg"

    def recipe(self) -> Recipe | None:
        """That of its bags, if it has any."""
        if not (saved := load_if_present(self.root / OWN_RECIPE, _SavedRecipe)):
            return None
        if saved.tool != TOOL:
            raise SitecalError(f"{self.root} was filled by another version. Use a new folder.")
        return saved.recipe

    def require(self, recipe: Recipe) -> None:
        if (held := self.recipe()) and held != recipe:
            changes = [
                f"{part} {was!s:.40}, not {getattr(recipe, part)!s:.40}"
                for part, was in held
                if was != getattr(recipe, part)
            ]
            raise SitecalError(
                f"{self.root} holds features made with {'; '.join(changes)}. One model cannot "
                "read both kinds: use the same settings, or another folder."
            )

    def adopt(self, recipe: Recipe) -> None:
        """Before the first bag, and no sooner: a run that made none leaves the folder free."""
        with self._lock("folder"):
            self.require(recipe)
            if self.recipe() is None:
                save_document(self.root / OWN_RECIPE, _SavedRecipe(tool=TOOL, recipe=recipe))

    def claim(self, name: str) -> bool:
        """The system withdraws a claim when its process dies, however it dies."""
        lock = self._lock(hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32])
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._claims[name] = lock
        return True

    def release(self, *names: str) -> None:
        for name in names:
            if lock := self._claims.pop(name, None):
                # Should two processes ever hold a claim, a slide is done twice and no harm follows.
                with suppress(OSError):
                    Path(lock.lock_file).unlink()
                lock.release()

    def release_all(self) -> None:
        self.release(*self._claims)

    def summarise(self, outcomes: Iterable[Outcome]) -> None:
        """Adds to what earlier runs and other machines reported."""
        path = self._private / "summary.json"
        with self._lock("folder"):
            saved = load_if_present(path, _Summary)
            known = saved.outcomes if saved else {}
            for outcome in outcomes:
                if outcome.status == "done earlier":
                    outcome = outcome.model_copy(update={"status": "embedded"})
                key, earlier = outcome.name, known.get(outcome.name)
                if earlier and earlier.slide != outcome.slide and self._keeps(earlier, outcome):
                    key += f" {outcome.slide}"
                if key not in known or outcome.status not in STATUSES[:2]:
                    known[key] = outcome
            save_document(path, _Summary(outcomes=known))
            write_csv(_table(known[name] for name in sorted(known)), self.summary)

    def _keeps(self, earlier: Outcome, namesake: Outcome) -> bool:
        """Whether the bag is still the earlier slide's, which then keeps its row."""
        return earlier.has_bag and not namesake.has_bag and self.bag(earlier.name).exists()

    def _lock(self, name: str) -> BaseFileLock:
        self._private.mkdir(parents=True, exist_ok=True)
        return FileLock(self._private / f"{name}.lock", thread_local=False)


def _table(outcomes: Iterable[Outcome]) -> pd.DataFrame:
    rows = [
        {
            "slide": outcome.name,
            "status": outcome.status,
            "reason": outcome.reason,
            **dict(outcome.counts or Counts()),
            "mpp": outcome.mpp,
            "reader": outcome.reader,
            "precision": outcome.precision,
            "path": str(outcome.slide),
        }
        for outcome in outcomes
    ]
    return pd.DataFrame(rows)
