"""Embedding slides into a folder."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from sitecal_client.embedding.device import chosen_devices, embed_on
from sitecal_client.embedding.folder import STATUSES, BagFolder, Outcome, Status
from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.embedding.workers import embed_in_workers
from sitecal_client.slides.finding import Source, find_sources
from sitecal_shared.storage.atomic import remove_drafts

Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Embedded:
    folder: BagFolder
    outcomes: list[Outcome]  # one for each slide, in the order found

    def bags(self) -> dict[Path, Path]:
        """Each slide that has a bag, and its bag."""
        return {one.slide: self.folder.bag(one.name) for one in self.outcomes if one.has_bag}

    def tally(self) -> Counter[Status]:
        return Counter(outcome.status for outcome in self.outcomes)


def embed(
    slides: Sequence[Path],
    out: Path,
    recipe: Recipe | None = None,
    setup: Setup | None = None,
    progress: Progress | None = None,
) -> Embedded:
    """`slides` are files, folders or tables of files. Those that have a bag in `out` are skipped.

    One bad slide never stops the others: its outcome says what is wrong with it.
    """
    sources = find_sources(slides, skip=out)
    return embed_sources(sources, out, recipe or Recipe(), setup or Setup(), progress)


def embed_sources(
    sources: Sequence[Source],
    out: Path,
    recipe: Recipe,
    setup: Setup,
    progress: Progress | None,
    *,
    summarise: bool = True,
) -> Embedded:
    """For slides that are already found and named. A summary names every one of them."""
    devices = chosen_devices(setup)[: len(sources)]
    folder, account = BagFolder(out), _Account(sources, progress)
    remove_drafts(out)
    try:
        if len(devices) == 1:
            embed_on(devices[0], sources, out, recipe, setup, account.report, account.advance)
        else:
            embed_in_workers(devices, sources, out, recipe, setup, account.report, account.advance)
    finally:
        if summarise and account.begun:
            folder.summarise(account.outcomes.values())
    return Embedded(folder, list(account.outcomes.values()))


class _Account:
    """What has become of each slide, from reports by several threads or processes."""

    def __init__(self, sources: Sequence[Source], progress: Progress | None) -> None:
        self.outcomes = {
            source.name: Outcome(name=source.name, slide=source.path, status="not reached")
            for source in sources
        }
        self.begun = False
        self._progress, self._lock = progress, Lock()
        self._shares: dict[str, float] = defaultdict(float)
        self._done = 0.0

    def report(self, outcome: Outcome) -> None:
        with self._lock:
            if STATUSES.index(outcome.status) > STATUSES.index(self.outcomes[outcome.name].status):
                self.outcomes[outcome.name] = outcome
        if outcome.status != "busy elsewhere":
            self.advance(outcome.name, 1)

    def advance(self, name: str, share: float) -> None:
        with self._lock:
            self.begun = True
            share = min(share, 1 - self._shares[name])
            self._shares[name] += share
            self._done += share
            if self._progress:
                self._progress(f"Embedding {name}", self._done / len(self.outcomes))
