"""From surveyed slides to full batches of tiles on the device, made while the encoder works."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sitecal_client.embedding.resizing import resize
from sitecal_client.embedding.screening import screen
from sitecal_client.embedding.survey import Chunks, Job
from sitecal_client.encoders.encoder import Preprocessing
from sitecal_client.slides.reading import Chunk
from sitecal_client.slides.slide import BadSlide, Pixels
from sitecal_client.slides.tissue import Verdict
from sitecal_shared.arrays import Ints

# On a GPU each step of staging waits its turn behind the encoder, however few tiles it has, so
# chunks are large. On a CPU a chunk should stay in the cache.
_CHUNK_BYTES = {"cuda": 256 << 20, "cpu": 8 << 20}
_CHUNK_TILES = 512
# Each slide in a batch holds a claim, and so an open file.
_MOST_PIECES = 64


@dataclass(frozen=True)
class Piece:
    """Consecutive tiles of one slide. Every slide ends with a piece that has none."""

    job: Job
    cells: Ints
    tiles: Tensor | None


def read(
    jobs: Iterable[tuple[Job, Chunks]], pool: Executor, device: torch.device
) -> Iterator[tuple[Job, Chunk | None]]:
    def allocate(shape: tuple[int, ...]) -> Pixels:
        if device.type == "cpu":
            return np.empty(shape, np.uint8)
        with torch.cuda.device(device):  # or pinning would set up the first GPU too
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()

    for job, chunks in jobs:
        size = min(max(_CHUNK_BYTES[device.type] // (3 * job.side**2), 1), _CHUNK_TILES)
        for chunk in chunks(pool, size, allocate):
            yield job, chunk
            if job.problem:
                break
        yield job, None


def stage(
    chunks: Iterable[tuple[Job, Chunk | None]],
    device: torch.device,
    preprocessing: Preprocessing,
    *,
    keep_blur: bool,
) -> Iterator[Piece]:
    """Copies, resizes, screens and normalises, on a stream that need not wait for the encoder."""
    stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
    for job, chunk in chunks:
        if chunk is None:
            yield Piece(job, np.empty((0, 2), np.int64), None)
            continue
        try:
            chunk.wait()
        except BadSlide as error:
            job.problem = str(error)
        if job.problem:
            continue
        if stream is None:
            piece = _prepared(job, chunk, device, preprocessing, keep_blur)
        else:
            with torch.cuda.stream(stream):
                piece = _prepared(job, chunk, device, preprocessing, keep_blur)
            stream.synchronize()
        if len(piece.cells):
            yield piece


def batches(pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """A batch runs on from one slide into the next, so that small slides fill it too."""
    held: list[Piece] = []
    room = size
    for piece in pieces:
        while piece.tiles is not None and len(piece.cells) > room:
            yield [*held, replace(piece, cells=piece.cells[:room], tiles=piece.tiles[:room])]
            piece = replace(piece, cells=piece.cells[room:], tiles=piece.tiles[room:])
            held, room = [], size
        held.append(piece)
        room -= len(piece.cells)
        if not room or len(held) >= _MOST_PIECES:
            yield held
            held, room = [], size
    if held:
        yield held


def _prepared(
    job: Job, chunk: Chunk, device: torch.device, preprocessing: Preprocessing, keep_blur: bool
) -> Piece:
    tiles = resize(torch.from_numpy(chunk.pixels).to(device, non_blocking=True), preprocessing)
    cells = chunk.cells
    if job.grid:
        verdicts = screen(tiles, side=job.side, keep_blur=keep_blur).cpu().numpy()
        verdicts[chunk.lost] = Verdict.LOST
        job.verdicts[cells[:, 1], cells[:, 0]] = verdicts
        if len(kept := np.flatnonzero(verdicts == Verdict.TISSUE)) < len(cells):
            tiles, cells = tiles.index_select(0, torch.from_numpy(kept).to(device)), cells[kept]
    return Piece(job, cells, job.normalise(tiles) if job.normalise and len(cells) else tiles)
