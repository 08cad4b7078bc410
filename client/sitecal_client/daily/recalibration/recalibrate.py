"""Calibrating again on what the audit has added, after adapting again if that is asked."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sqlalchemy import update

from sitecal_client.daily.recalibration.at_hand import AtHand
from sitecal_client.daily.recalibration.origin import (
    adapter_origin,
    declined,
    left_out,
    lineage_after,
    looser_gate,
    new_mode,
    origin,
)
from sitecal_client.daily.recalibration.pool import Pool, gather_pool
from sitecal_client.daily.recalibration.pruning import remove_unreleased_adapters
from sitecal_client.daily.recalibration.readapting import (
    Readapted,
    freeze,
    readapt,
    require_adaptable,
)
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import progress
from sitecal_client.release.basis import Basis, load_basis
from sitecal_client.release.manifest import Manifest, make_current
from sitecal_client.release.reissue import reissue
from sitecal_client.release.release import Release, load_release
from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.calibration import study_with
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.settings_file import validated, with_changes
from sitecal_shared.study import Study

# A release is scored again at every online update, which must not slow down for ever.
MOST_AUDITED_ONLINE = 1000


def recalibrate(
    store: Store,
    *,
    alpha: float | None = None,
    mode: str | None = None,
    adapt: bool = False,
    labelled: int = 0,
) -> Release:
    """Makes the new release current. Refused unless it gives a guarantee.

    With `adapt`, the first `labelled` audited patients help the adapter in place of calibrating.
    """
    folder = store.folder
    with folder.lock():
        release = load_release(folder)
        _ = release.manifest.of_sets  # refuses a release that draws masks
        draft, pool = _draft(release.manifest, alpha, mode), _pool(store, release)
        if adapt or mode == "online":
            require_adaptable(release)
        readapted = None
        try:
            if adapt:
                helpers = pool.basis.take(_helping(pool.basis, labelled))
                # Even if the guard declines: their labels will have chosen the pipeline.
                pool = pool.without(helpers.patients)
                _require_enough(pool, draft, lost=0, helping=len(helpers))
                asked = replace(release, manifest=draft)  # whose alpha says who can be spared
                readapted = readapt(store, asked, pool, helpers)
                pool = pool.without(readapted.judges)
                if not readapted.pipeline:
                    note_try(store, last_update=declined(readapted, pool))
            new = _reissued(store, release, draft, pool, readapted)
            if readapted and readapted.pipeline:
                note_try(store, last_update=_made(new))
            return new
        finally:
            remove_unreleased_adapters(folder)


def update_online(store: Store) -> str:
    """One step of online mode, in a sentence. The caller holds the site's lock."""
    release = load_release(store.folder)
    old, pool = release.manifest, _pool(store, release)
    require_adaptable(release)
    nobody = pool.basis.take(np.zeros(len(pool.basis), np.bool_))
    readapted = readapt(store, release, pool, nobody, online=True)
    if not readapted.pipeline:
        return declined(readapted, pool)
    audited = pool.basis.audited
    recent = audited[::-1].cumsum()[::-1] <= MOST_AUDITED_ONLINE
    pool = replace(pool, basis=pool.basis.take(recent | ~audited))
    draft = old.model_copy(update={"continues": old.series, "updates": old.updates + 1})
    return _made(_reissued(store, release, draft, pool, readapted, online=True))


def note_try(store: Store, **values: object) -> None:
    with store.writing() as connection:
        connection.execute(update(progress).values(**values))


def _made(release: Release) -> str:
    return f"It made release {release.name}."


def _reissued(
    store: Store,
    parent: Release,
    draft: Manifest,
    pool: Pool,
    readapted: Readapted | None,
    *,
    online: bool = False,
) -> Release:
    folder, offered = store.folder, pool.basis
    applied = readapted if readapted and readapted.pipeline else None
    scorer = freeze(folder, parent, applied) if applied else parent
    stale = pd.Index(offered.patients).isin(pool.by_other_model) | bool(applied)
    if stale.any():
        rescored = AtHand(store, parent).rescored(offered.take(stale), scorer)
        pool = replace(pool, basis=offered.take(~stale).joined(rescored))
    gone = offered.take(~pd.Index(offered.patients).isin(pool.basis.patients))
    # An audited patient returns with their files. One of the study's would be lost for good.
    if len(studied := gone.patients[~gone.audited]):
        raise SitecalError(
            f"Adapting means scoring the calibration patients again, and {len(studied):,} of them "
            f"cannot be read: {listing(studied, 3)}. Put their features back where `features` in "
            "site.toml says."
        )
    _require_enough(pool, draft, lost=len(gone))
    adapter, missing = adapter_origin(readapted, pool), left_out(pool, lost=len(gone))
    draft = draft.model_copy(update={"pipeline_sha256": scorer.manifest.pipeline_sha256})
    if draft == parent.manifest and _same(pool.basis, load_basis(folder, parent.name)):
        if readapted and not applied:
            raise SitecalError(f"{adapter.strip()} Release {parent.name} stays current.{missing}")
        raise SitecalError(
            f"Release {parent.name} already rests on every patient who can calibrate.{missing} "
            "Record more diagnoses, or give another --alpha."
        )
    series = {} if online else {"continues": None, "updates": 0}
    draft = draft.model_copy(update={"after_alarm": pool.after_alarm, **series})
    tuning, lineage = pool.tuning(draft), lineage_after(folder, parent, pool, applied)
    about = new_mode(parent.manifest, draft) + adapter + missing + looser_gate(lineage)
    new = reissue(
        folder,
        parent.name,
        draft,
        pool.basis,
        tuning=scorer.pipeline.tuning.with_gate(tuning.gate) if applied else tuning,
        origin=origin(draft, parent.name, pool) + about,
        lineage=lineage,
        adaptation=applied.outcome if applied else None,
    )
    make_current(folder, new.name)
    return new


def _pool(store: Store, release: Release) -> Pool:
    with store.reading() as connection:
        return gather_pool(connection, store.folder, release.manifest)


def _draft(manifest: Manifest, alpha: float | None, mode: str | None) -> Manifest:
    study = manifest.study
    if alpha is not None:
        validated(CalibrationSettings, {"alpha": alpha}, source="--alpha")
        study = study_with(study, alpha=alpha)
    if mode is not None:
        settings = with_changes(study.model_dump(), {"adaptation.mode": mode})
        study = validated(Study, settings, source="--mode")
    return manifest.model_copy(update={"study": study})


def _helping(basis: Basis, labelled: int) -> Flags:
    """By order of arrival, whatever their diagnosis, so that the rest stay a fair sample."""
    if labelled > (audited := int(basis.audited.sum())):
        raise SitecalError(
            f"--labelled is {labelled}, and only {audited:,} audited patient(s) have a diagnosis "
            "that counts. Record more with: sitecal site audit"
        )
    return np.asarray(basis.audited & (basis.audited.cumsum() <= labelled))


def _require_enough(pool: Pool, draft: Manifest, *, lost: int, helping: int = 0) -> None:
    if needed := pool.patients_needed(draft):
        who = " who arrived after the drift alarm" if pool.starts_afresh else ""
        spent = f" Another {helping:,} would adapt, and so cannot calibrate." if helping else ""
        raise SitecalError(
            f"A guarantee at alpha {draft.study.calibration.alpha} needs {needed:,} more "
            f"diagnosed patient(s){who}, besides the {len(pool.basis):,} that there are.{spent}"
            f"{left_out(pool, lost=lost)} New patients come from the list under [watch] in "
            "site.toml. Record diagnoses with: sitecal site audit. For patients whom it did not "
            "draw, add: --table FILE --consecutive"
        )


def _same(one: Basis, other: Basis) -> bool:
    def facts(basis: Basis) -> set[tuple[object, ...]]:
        distances = basis.scores.ood.round(6)
        return set(zip(basis.patients, basis.scores.labels, distances, strict=True))

    return facts(one) == facts(other)
