"""A release's referrals beside its parent's. They inform the operator, and select nothing."""

from sitecal_client.release.manifest import Issue
from sitecal_shared.metrics.rates import Rate

LARGE_RISE = 0.15


def referrals(issue: Issue) -> str | None:
    now, before = issue.held_out.referred, issue.lineage.parent_referred
    if now is None:
        return None
    parent = f" The release before it referred {_share(before)}." if before else ""
    return f"It refers {_share(now)} of its calibration patients.{parent}"


def referral_warning(issue: Issue, parent: str | None) -> str | None:
    now, before = issue.held_out.referred, issue.lineage.parent_referred
    if not (now and before and now.value - before.value >= LARGE_RISE and now.low > before.value):
        return None
    return (
        f"Referrals rose from {before.value:.0%} under release {parent} to {now.value:.0%}. A "
        "smaller alpha, or fewer or harder calibration patients, can do that. If none of those "
        "changed, the model got worse: go back with `sitecal site releases --use NAME`."
    )


def _share(rate: Rate) -> str:
    return f"{rate.value:.0%} ({rate.count:,} of {rate.total:,})"
