"""How a recalibrated release came about, as its certificate tells it."""

from sitecal_client.daily.recalibration.anchor import anchor_of
from sitecal_client.daily.recalibration.pool import Pool
from sitecal_client.daily.recalibration.readapting import Readapted, how_to_give_labels
from sitecal_client.folder import SiteFolder
from sitecal_client.release.manifest import Lineage, Manifest, load_issue
from sitecal_client.release.release import Release
from sitecal_shared.conformal.gate import gate_in_force

NOTABLY_LOOSER = 1.05


def origin(draft: Manifest, parent: str, pool: Pool) -> str:
    audited = int(pool.basis.audited.sum())
    if pool.after_alarm:
        who = f"{audited:,} audited patient(s) who arrived after the last drift alarm"
    else:
        who = f"{len(pool.basis) - audited:,} of the study's patients and {audited:,} audited"
    if draft.updates:
        return f"Online update {draft.updates:,} of release {draft.series}, calibrated on {who}."
    return f"Recalibrated from release {parent}, on {who}."


def adapter_origin(readapted: Readapted | None, pool: Pool) -> str:
    if readapted is None:
        return ""
    if readapted.pipeline:
        tried = f", and tried on {len(readapted.judges)} more" if readapted.judges else ""
        return f" It was first adapted on {len(readapted.seen):,} other patients{tried}."
    return f" {declined(readapted, pool)}"


def declined(readapted: Readapted, pool: Pool) -> str:
    # The guard's next sentence is advice on a study's table.
    reason = readapted.outcome.reason.partition(". ")[0].rstrip(".")
    hint = "" if readapted.outcome.tuning_patients else f" {how_to_give_labels(pool)}"
    if readapted.trial:
        hint = "" if readapted.judges else " Record more with `sitecal site audit`, and try again."
    if readapted.awaits_operator:
        hint = " An update never makes one. To adapt, run `sitecal site recalibrate --adapt`."
    return f"The guard kept the pipeline as it was. {reason}.{hint}"


def new_mode(parent: Manifest, draft: Manifest) -> str:
    settings = draft.study.adaptation
    if settings.mode == parent.study.adaptation.mode:
        return ""
    if settings.mode == "frozen":
        return " The mode is now frozen: the pipeline no longer updates itself."
    return f" The mode is now online: an update is tried after every {settings.batch:,} patients."


def lineage_after(
    folder: SiteFolder, parent: Release, pool: Pool, applied: Readapted | None
) -> Lineage:
    issue = load_issue(folder, parent.name)
    anchor = applied.anchor if applied else anchor_of(folder, parent, pool)
    return Lineage(
        anchor=anchor,
        adapted_after_alarm=pool.after_alarm if applied else issue.lineage.adapted_after_alarm,
        parent_referred=issue.held_out.referred,
        tighter_gate=_tighter_gate(parent.manifest, issue.lineage, pool),
    )


def _tighter_gate(parent: Manifest, lineage: Lineage, pool: Pool) -> float | None:
    gate = parent.of_sets.gate
    old = lineage.tighter_gate or (gate.cutoff if gate else None)
    new = gate_in_force(pool.basis.scores, parent.study.calibration, pool.tuning(parent).gate)
    if old is None or (new is not None and new.cutoff <= NOTABLY_LOOSER * old):
        return None
    return float(f"{old:.4g}")  # so that it is nobody's own distance


def looser_gate(lineage: Lineage) -> str:
    if lineage.tighter_gate is None:
        return ""
    return (
        " Its domain check is looser than an earlier release's, so more cases of other diseases "
        "will be reported, and wrongly. Recalibrate again as more patients are diagnosed."
    )


def left_out(pool: Pool, *, lost: int) -> str:
    reasons = {
        "diagnosed patient(s) count only once every earlier audit is answered": pool.held_back,
        "audited patient(s) got no diagnosis; the guarantee assumes that they were no harder "
        "than the rest": pool.unobtainable,
        "patient(s) were predicted by an earlier model, and their rows or features are gone": lost,
    }
    return "".join(f" {count:,} {reason}." for reason, count in reasons.items() if count)
