"""A validation study from its request to its report. It goes on from whatever its folder holds."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from sitecal.simulation.output import BAGS
from sitecal.simulation.slides import part_of
from sitecal.validation.earlier import keep_earlier
from sitecal.validation.jobs import pending_jobs
from sitecal.validation.manifest import MANIFEST, Manifest, Request, versions
from sitecal.validation.materials import SCRATCH, Bench, lay_out
from sitecal.validation.plan import Plan, save_plan
from sitecal.validation.pool import run_jobs
from sitecal.validation.preparing import MISSING, PACKED, Folds, Prepared, prepare
from sitecal.validation.runs import RUNS
from sitecal_server.rounds.ongoing import Progress
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.documents import load_document, save_document
from sitecal_shared.storage.locks import only_instance

INPUTS = "inputs"
_OWN = ".validation"  # marks the folder as a validation study's, and holds its locks


@contextmanager
def held(out: Path) -> Iterator[None]:
    """A new or empty folder, or an earlier validation study's. A refused start leaves nothing."""
    existed = out.exists()
    if existed and not (out / _OWN).is_dir() and (not out.is_dir() or any(out.iterdir())):
        raise SitecalError(
            f"{out} is in use, and not by a validation study. Choose another --out, or remove it."
        )
    try:
        (out / _OWN).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SitecalError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from error
    with only_instance(out / _OWN, "sitecal validate"):
        shutil.rmtree(out / SCRATCH, ignore_errors=True)
        try:
            yield
        finally:
            # Embedded slides may have taken hours, and stay even if the study never began.
            begun = any((out / name).exists() for name in (MANIFEST, RUNS, BAGS))
            for name in (SCRATCH,) if begun else (SCRATCH, PACKED, INPUTS, _OWN):
                shutil.rmtree(out / name, ignore_errors=True)
            if not begun:
                (out / MISSING).unlink(missing_ok=True)
            if not existed and not any(out.iterdir()):
                out.rmdir()


def conduct(
    request: Request,
    frame: pd.DataFrame,
    folds: Folds,
    out: Path,
    *,
    original: Manifest | None = None,
    workers: int | None,
    progress: Progress,
) -> Plan:
    """Makes every run. With an `original`, the data must be those that it records."""
    if workers is not None and workers < 1:
        raise SitecalError(f"Cannot run with {workers} workers. Give one or more.")
    begun = (out / RUNS).exists() and (out / MANIFEST).exists()
    earlier = load_document(out / MANIFEST, Manifest) if begun else None
    if earlier:
        _require_same(out, [*earlier.changed_settings(request), *earlier.changed_versions()])
    embedding = 0.5 if request.sources.encoder else 0  # its share of the progress bar
    prepared = prepare(request, frame, folds, out, part_of(progress, 0, 2 * embedding))
    if earlier:
        _require_same(out, [f"{name} changed" for name in earlier.changed_data(prepared.digests)])
    if original and (changed := original.changed_data(prepared.digests)):
        raise SitecalError(
            f"These are not the data of the manifest: {' and '.join(changed)} changed. "
            "Restore them, or run a new study without --manifest."
        )
    plan = prepared.materials.plan
    lay_out(out, prepared.materials, prepared.cases, prepared.outside)
    bench = Bench(out)
    jobs = pending_jobs(bench)
    _record(out, request, prepared, earlier)
    if jobs:
        run_jobs(bench, jobs, workers, part_of(progress, embedding, 1))
    return plan


def _require_same(out: Path, differences: list[str]) -> None:
    if differences:
        raise SitecalError(
            f"{out} holds runs that were made otherwise: {'; '.join(differences)}. Go back to "
            "that, or choose another --out. To compare settings, add a variant."
        )


def _record(out: Path, request: Request, prepared: Prepared, earlier: Manifest | None) -> None:
    plan = prepared.materials.plan
    seeds = tuple(map(plan.repeat_seed, range(plan.design.repeats)))
    manifest = Manifest(
        versions=versions(), request=request, repeat_seeds=seeds, digests=prepared.digests
    )
    if earlier and earlier.model_dump(mode="json") != manifest.model_dump(mode="json"):
        keep_earlier(out)
    save_document(out / MANIFEST, manifest)
    save_plan(out, plan)
