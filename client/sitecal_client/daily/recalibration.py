"""Calibrating the current pipeline again, on what the audit has added."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd

from sitecal_client.daily.inbox import Inbox
from sitecal_client.daily.pool import Pool, gather_pool
from sitecal_client.daily.scoring import Scored, Scorer
from sitecal_client.daily.store import Store
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import Basis, load_basis
from sitecal_client.release.manifest import Manifest, make_current
from sitecal_client.release.reissue import reissue
from sitecal_client.release.release import Release, load_release
from sitecal_shared.conformal.calibration import study_with
from sitecal_shared.conformal.gate import gate_in_force
from sitecal_shared.conformal.ranks import exact
from sitecal_shared.errors import SitecalError

NOTABLY_LOOSER = 1.05


def recalibrate(store: Store, *, alpha: float | None = None) -> Release:
    """Makes the new release current. Refused unless it gives a guarantee."""
    folder = store.folder
    with folder.lock():
        release = load_release(folder)
        draft = _at_alpha(release.manifest, alpha)
        with store.reading() as connection:
            pool = gather_pool(connection, folder, release.manifest)
        offered = len(pool.basis)
        if pool.by_other_model:
            pool = replace(pool, basis=_rescored(folder, release, pool))
        left_out = _left_out(pool, lost=offered - len(pool.basis))
        if needed := pool.patients_needed(draft):
            who = " who arrived after the drift alarm" if pool.starts_afresh else ""
            raise SitecalError(
                f"A guarantee at alpha {draft.study.calibration.alpha} needs {needed:,} more "
                f"diagnosed patient(s){who}, besides the {len(pool.basis):,} that there are."
                f"{left_out} Record diagnoses with: sitecal site audit"
            )
        if draft == release.manifest and _same(pool.basis, load_basis(folder, release.name)):
            raise SitecalError(
                f"Release {release.name} already rests on every patient who can calibrate."
                f"{left_out} Record more diagnoses, or give another --alpha."
            )
        draft = draft.model_copy(update={"after_alarm": pool.after_alarm})
        origin = _origin(release.name, pool) + left_out + _looser_gate(release.manifest, pool)
        tuning = pool.tuning(draft)
        new = reissue(folder, release.name, draft, pool.basis, tuning=tuning, origin=origin)
        make_current(folder, new.name)
        return new


def _at_alpha(manifest: Manifest, alpha: float | None) -> Manifest:
    if alpha is None:
        return manifest
    exact(alpha)
    return manifest.model_copy(update={"study": study_with(manifest.study, alpha=alpha)})


def _rescored(folder: SiteFolder, release: Release, pool: Pool) -> Basis:
    """Those whom an earlier study's model predicted, as far as they are still listed and whole."""
    settings, given = folder.settings(), pool.basis
    basis = given.take(~pd.Index(given.patients).isin(pool.by_other_model))
    if not settings.watch:
        return basis
    inbox = Inbox(folder, settings, settings.watch, release)
    inbox.refresh()
    if not inbox.features:
        return basis
    entries = {
        patient: entry
        for patient, entry in inbox.listing.entries.items()
        if patient in pool.by_other_model and entry.slides and not entry.fault
    }
    labels = dict(zip(given.patients, given.scores.labels, strict=True))
    for outcome in Scorer(folder, settings, release, inbox.features, nullcontext()).score(entries):
        if isinstance(outcome, Scored):
            ids = list(outcome.cohort.patients)
            scores = replace(outcome.scores, labels=np.array([labels[name] for name in ids]))
            basis = basis.joined(Basis.of(ids, scores, audited=True, contributed=False))
    return basis


def _same(one: Basis, other: Basis) -> bool:
    def facts(basis: Basis) -> set[tuple[object, ...]]:
        distances = basis.scores.ood.round(6)
        return set(zip(basis.patients, basis.scores.labels, distances, strict=True))

    return facts(one) == facts(other)


def _origin(parent: str, pool: Pool) -> str:
    audited = int(pool.basis.audited.sum())
    if pool.after_alarm:
        who = f"{audited:,} audited patient(s) who arrived after the last drift alarm"
    else:
        who = f"{len(pool.basis) - audited:,} of the study's patients and {audited:,} audited"
    return f"Recalibrated from release {parent}, on {who}."


def _looser_gate(parent: Manifest, pool: Pool) -> str:
    old = parent.calibration.gate
    new = gate_in_force(pool.basis.scores, parent.study.calibration, pool.tuning(parent).gate)
    if old is None or (new is not None and new.cutoff <= NOTABLY_LOOSER * old.cutoff):
        return ""
    return (
        " Its domain check is looser than that release's, so more cases of other diseases will be "
        "reported, and wrongly. Recalibrate again as more patients are diagnosed."
    )


def _left_out(pool: Pool, *, lost: int) -> str:
    reasons = {
        "diagnosed patient(s) count only once every earlier audit is answered": pool.held_back,
        "audited patient(s) got no diagnosis; the guarantee assumes that they were no harder "
        "than the rest": pool.unobtainable,
        "patient(s) were predicted by an earlier model, and their rows or features are gone": lost,
    }
    return "".join(f" {count:,} {reason}." for reason, count in reasons.items() if count)
