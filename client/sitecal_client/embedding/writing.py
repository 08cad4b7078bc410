"""Writing a slide's vectors as they come. The file gets its name only once it is whole."""

import io
import os
from contextlib import ExitStack
from typing import Any

import h5py
import numpy as np
from PIL import Image

from sitecal_client.bags.hdf5 import OWN_RECORD
from sitecal_client.embedding.bag_file import BagRecord, Counts
from sitecal_client.embedding.folder import BagFolder, Outcome, Status
from sitecal_client.embedding.recipe import Recipe
from sitecal_client.embedding.survey import Job
from sitecal_client.encoders.runner import Runner
from sitecal_client.slides.thumbnail import draw_mask
from sitecal_shared.arrays import Ints, Singles
from sitecal_shared.storage.atomic import published

_CHUNK_ROWS = 64
# One damaged stored tile can spoil this many of ours. Beyond it and the share, too much is missing.
_FEW_LOST, _MOST_LOST = 9, 0.05


class _Discard(Exception):
    pass


class BagWriter:
    """Takes one slide after another."""

    def __init__(self, folder: BagFolder, recipe: Recipe, runner: Runner) -> None:
        self._folder, self._recipe, self._runner = folder, recipe, runner
        self._adopted = False
        self._draft = ExitStack()
        self._features: Any = None
        self._cells: list[Ints] = []

    def add(self, job: Job, cells: Ints, vectors: Singles) -> None:
        if not np.isfinite(vectors).all():
            job.problem = "the encoder overflows on it, even in float32. Check the weights."
        if job.problem:
            return
        if self._features is None:
            draft = self._draft.enter_context(published(self._folder.bag(job.source.name)))
            handle = self._draft.enter_context(draft.open("xb+"))
            self._draft.callback(os.fsync, handle.fileno())
            file = self._draft.enter_context(h5py.File(draft, "w", locking=False))
            width = vectors.shape[1]
            self._features = file.create_dataset(
                "features",
                (0, width),
                np.float32,
                maxshape=(None, width),
                chunks=(min(job.candidates, _CHUNK_ROWS), width),
            )
        self._features.resize(len(self._features) + len(vectors), axis=0)
        self._features[-len(vectors) :] = vectors
        self._cells.append(cells)

    def finish(self, job: Job) -> Outcome:
        counts = job.counts()
        if job.thumbnail:
            with published(self._folder.mask(job.source.name)) as draft:
                draft.write_bytes(_jpeg(draw_mask(job.thumbnail, job.verdicts)))
        status, reason = _judged(job, counts)
        if status == "embedded" and self._runner.loaded.slide_network:
            status, reason = self._encode_slide() or (status, reason)
        if status == "embedded":
            self._complete(job, counts, reason)
        self.discard()
        return Outcome(
            name=job.source.name,
            slide=job.source.path,
            status=status,
            reason=reason,
            counts=counts if status == "embedded" else counts.model_copy(update={"tiles": 0}),
            mpp=job.grid.mpp if job.grid else None,
            reader=job.reader,
            precision=str(self._runner.precision) if status == "embedded" else "",
        )

    def discard(self) -> None:
        """Whatever has been written of an unfinished slide."""
        self._features, self._cells = None, []
        self._draft.__exit__(_Discard, _Discard(), None)

    def _encode_slide(self) -> tuple[Status, str] | None:
        try:
            vector = self._runner.slide_vector(self._features[:], np.concatenate(self._cells))
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            return "refused", f"the slide encoder failed on it ({str(error)[:200]})."
        if not np.isfinite(vector).all():
            return "refused", "the slide encoder overflows on it. Check the weights."
        file = self._features.file
        file.move("features", "tile_features")
        file["features"] = vector
        return None

    def _complete(self, job: Job, counts: Counts, note: str) -> None:
        file, grid, encoder = self._features.file, job.grid, self._runner.loaded.encoder
        record = BagRecord(
            extraction=self._recipe.record(
                pooling="slide" if encoder.slide_encoder else encoder.pooling,
                width=file["features"].shape[1],
                patch=grid is None,
            ),
            slide=job.source.path,
            fingerprint=job.fingerprint,
            mpp=grid.mpp if grid else None,
            mpp_assumed=job.mpp_assumed,
            tile_level0=grid.side_level0 if grid else job.side,
            thumbnail_box=job.box,
            counts=counts,
            note=note,
            reader=job.reader,
            precision=str(self._runner.precision),
        )
        file.attrs[OWN_RECORD] = record.model_dump_json()
        file["coords"] = job.coords(np.concatenate(self._cells))
        # Under the names that CLAM and TRIDENT use.
        file["coords"].attrs.update(
            patch_size=job.side,
            patch_level=grid.level if grid else 0,
            patch_size_level0=record.tile_level0,
        )
        if job.thumbnail:
            file["thumbnail"] = np.frombuffer(_jpeg(job.thumbnail), np.uint8)
        if not self._adopted:
            self._folder.adopt(self._recipe)
            self._adopted = True
        self._draft.close()


def _judged(job: Job, counts: Counts) -> tuple[Status, str]:
    if job.problem:
        return "refused", job.problem
    if counts.lost > max(_FEW_LOST if counts.tiles else 0, _MOST_LOST * job.candidates):
        damaged = f"{counts.lost:,} of its {job.candidates:,} tiles are damaged"
        return "refused", f"{damaged}. Copy it or scan it again."
    found = counts.tiles + counts.pen + counts.blurred
    notes = [
        f"{count:,} of {found:,} tiles {what}."
        for count, what in (
            (counts.pen, "were left out as pen (for a blue or green stain, use --keep-pen)"),
            (counts.blurred, "were left out as blurred (scan it again, or use --keep-blur)"),
        )
        if count > found / 4
    ]
    if counts.lost:
        notes.append(
            f"{counts.lost} damaged {'tile was' if counts.lost == 1 else 'tiles were'} lost."
        )
    if not counts.tiles:
        return "no tissue", " ".join(
            notes
        ) or "it is blank, or its tissue is too pale or too small."
    return "embedded", " ".join(notes)


def _jpeg(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=88)
    return stream.getvalue()
