"""One device's work. Surveying, reading, staging, encoding and writing all overlap."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from sitecal_client.embedding import feed
from sitecal_client.embedding.bag_file import fingerprint, read_record
from sitecal_client.embedding.folder import BagFolder, Outcome, Status
from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.embedding.survey import Chunks, Job, survey
from sitecal_client.embedding.threads import ahead
from sitecal_client.embedding.writing import BagWriter
from sitecal_client.encoders.runner import Runner, Started
from sitecal_client.slides.finding import Source
from sitecal_client.slides.slide import BadSlide
from sitecal_shared.arrays import Ints, Singles
from sitecal_shared.errors import SitecalError

_SLIDES_AHEAD, _CHUNKS_AHEAD, _BATCHES_AHEAD, _WRITES_BEHIND = 2, 4, 3, 8


@dataclass
class Pipeline:
    folder: BagFolder
    recipe: Recipe  # with nothing left to a default
    setup: Setup
    runner: Runner
    threads: int
    report: Callable[[Outcome], None]  # called from several threads
    advance: Callable[[str, float], None]  # a slide, and how much more of it is done

    def run(self, sources: Sequence[Source]) -> None:
        writer = BagWriter(self.folder, self.recipe, self.runner)
        writes: deque[Future[None]] = deque()
        waiting = sum(not self.folder.bag(source.name).exists() for source in sources)
        with ExitStack() as stack:
            stack.callback(self.folder.release_all)
            stack.callback(writer.discard)
            disk = stack.enter_context(ThreadPoolExecutor(1))
            batches = stack.enter_context(self.batches(sources))
            for parts in self._encoded(batches, max(waiting, 1)):
                writes.append(
                    disk.submit(self._write, writer, parts, writes[-1] if writes else None)
                )
                if len(writes) > _WRITES_BEHIND:
                    writes.popleft().result()
            for write in writes:
                write.result()

    @contextmanager
    def batches(self, sources: Sequence[Source]) -> Iterator[Iterator[list[feed.Piece]]]:
        device, preprocessing = self.runner.device, self.runner.loaded.encoder.preprocessing
        with ExitStack() as stack:
            pool = ThreadPoolExecutor(self.threads)
            stack.callback(pool.shutdown, cancel_futures=True)
            jobs = stack.enter_context(ahead(self._surveyed(sources, pool), _SLIDES_AHEAD))
            chunks = stack.enter_context(ahead(feed.read(jobs, pool, device), _CHUNKS_AHEAD))
            pieces = feed.stage(chunks, device, preprocessing, keep_blur=self.recipe.keep_blur)
            yield stack.enter_context(
                ahead(feed.batches(pieces, self.runner.batch), _BATCHES_AHEAD)
            )

    def _surveyed(
        self, sources: Sequence[Source], pool: ThreadPoolExecutor
    ) -> Iterator[tuple[Job, Chunks]]:
        pixels = self.runner.loaded.encoder.preprocessing.before_crop
        for source in self._claimed(sources):
            try:
                outcome = self._done_earlier(source)
                if outcome is None:
                    yield survey(
                        source, self.recipe, pool, pixels=pixels, assumed_mpp=self.setup.mpp
                    )
                    continue
            except BadSlide as error:
                outcome = _outcome(source, "refused", str(error))
            except OSError as error:
                reason = f"it cannot be read ({error.strerror}). Check its path and permissions."
                outcome = _outcome(source, "refused", reason)
            self._settle(outcome)

    def _claimed(self, sources: Sequence[Source]) -> Iterator[Source]:
        """A slide that another process holds is tried again at the end, in case that one died."""
        busy = []
        for source in sources:
            if source.kind == "stray":
                reason = "it is a plain image among whole slides. To embed it, name it by itself."
                self.report(_outcome(source, "ignored", reason))
            elif self.folder.claim(source.name):
                yield source
            else:
                busy.append(source)
        for source in busy:
            if self.folder.claim(source.name):
                yield source
            else:
                self.report(_outcome(source, "busy elsewhere", "another process is embedding it."))

    def _done_earlier(self, source: Source) -> Outcome | None:
        """None if the slide has no bag, or has changed since its bag was made."""
        if not (bag := self.folder.bag(source.name)).exists():
            return None
        try:
            record = read_record(bag)
        except SitecalError as error:
            raise BadSlide(f"{error} Move it away, or use another folder.") from error
        space = record.extraction.space
        patch = source.kind == "patch"
        wanted = self.recipe.record(pooling=space.pooling or "", width=space.width, patch=patch)
        same_slide = fingerprint(source.path) == record.fingerprint
        if not same_slide and record.slide != source.path:
            raise BadSlide(f"{bag} was made from another slide, {record.slide}. Rename this one.")
        if record.extraction != wanted:
            raise BadSlide(f"{bag} was made with other settings. Move it away.")
        if not same_slide or (record.mpp_assumed and self.setup.mpp not in (None, record.mpp)):
            return None
        facts = {name: getattr(record, name) for name in ("counts", "mpp", "reader", "precision")}
        return _outcome(source, "done earlier", record.note).model_copy(update=facts)

    def _encoded(
        self, batches: Iterable[list[feed.Piece]], slides: int
    ) -> Iterator[list[tuple[Job, Ints, Singles | None]]]:
        """A batch is started before the last is collected, so the device is never without one."""
        # Holding its pieces keeps the staging stream from reusing their memory too soon.
        running: deque[tuple[list[feed.Piece], Started | None]] = deque()
        for pieces in batches:
            started = None
            if parts := [piece.tiles for piece in pieces if piece.tiles is not None]:
                tiles = torch.cat(parts)
                if not self.runner.prepared:
                    expected = slides * max(piece.job.candidates for piece in pieces)
                    self.runner.prepare(tiles, expected_tiles=expected, compile=self.setup.compile)
                started = self.runner.start(tiles)
            running.append((pieces, started))
            if len(running) > (2 if self.runner.device.type == "cuda" else 0):
                yield self._collected(*running.popleft())
        while running:
            yield self._collected(*running.popleft())

    def _collected(
        self, pieces: list[feed.Piece], started: Started | None
    ) -> list[tuple[Job, Ints, Singles | None]]:
        vectors = self.runner.finish(started) if started else None
        parts, start = [], 0
        for piece in pieces:
            stop = start + len(piece.cells)
            own = vectors[start:stop] if vectors is not None and stop > start else None
            parts.append((piece.job, piece.cells, own))
            start = stop
        return parts

    def _write(
        self,
        writer: BagWriter,
        parts: list[tuple[Job, Ints, Singles | None]],
        previous: Future[None] | None,
    ) -> None:
        if previous:
            previous.result()  # after a failed write, a bag would have a hole in it
        for job, cells, vectors in parts:
            if vectors is None:
                self._settle(writer.finish(job))
            else:
                writer.add(job, cells, vectors)
                self.advance(job.source.name, len(cells) / job.candidates)

    def _settle(self, outcome: Outcome) -> None:
        if not outcome.has_bag and self.folder.bag(outcome.name).exists():
            reason = f"{outcome.reason} The earlier {outcome.name}.h5 is untouched."
            outcome = outcome.model_copy(update={"reason": reason})
        self.folder.release(outcome.name)
        self.report(outcome)


def _outcome(source: Source, status: Status, reason: str) -> Outcome:
    return Outcome(name=source.name, slide=source.path, status=status, reason=reason)
