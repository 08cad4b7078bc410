"""How a recalibrated release came about, as its certificate tells it."""

from sitecal_client.daily.pool import Pool
from sitecal_client.daily.readapting import Readapted
from sitecal_client.release.manifest import Manifest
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


def adapter_origin(readapted: Readapted | None) -> str:
    if readapted is None:
        return ""
    if readapted.pipeline:
        return f" It was first adapted on {len(readapted.seen):,} other patients."
    hint = "" if readapted.outcome.tuning_patients else " --labelled 10 would help it to decide."
    return f" {declined(readapted)}{hint}"


def declined(readapted: Readapted) -> str:
    # The guard's next sentence is advice on a study's table.
    reason = readapted.outcome.reason.partition(". ")[0].rstrip(".")
    return f"The guard kept the pipeline as it was. {reason}."


def looser_gate(parent: Manifest, pool: Pool) -> str:
    old = parent.of_sets.gate
    new = gate_in_force(pool.basis.scores, parent.study.calibration, pool.tuning(parent).gate)
    if old is None or (new is not None and new.cutoff <= NOTABLY_LOOSER * old.cutoff):
        return ""
    return (
        " Its domain check is looser than that release's, so more cases of other diseases will be "
        "reported, and wrongly. Recalibrate again as more patients are diagnosed."
    )


def left_out(pool: Pool, *, lost: int) -> str:
    reasons = {
        "diagnosed patient(s) count only once every earlier audit is answered": pool.held_back,
        "audited patient(s) got no diagnosis; the guarantee assumes that they were no harder "
        "than the rest": pool.unobtainable,
        "patient(s) were predicted by an earlier model, and their rows or features are gone": lost,
    }
    return "".join(f" {count:,} {reason}." for reason, count in reasons.items() if count)
