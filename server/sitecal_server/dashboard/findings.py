"""A finished study, site by site, with the reason for each figure that is missing."""

from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import select

from sitecal_server.export import file_names
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.outcomes import results_of
from sitecal_server.store.drift import DriftReport, drift_reports
from sitecal_server.store.records import State
from sitecal_server.store.tables import Entry
from sitecal_shared.metrics.rates import Rate, SizeBand
from sitecal_shared.metrics.verdicts import GroupVerdict
from sitecal_shared.record import Record
from sitecal_shared.report.sites import list_sites
from sitecal_shared.results import Figure, Results, SiteSummary
from sitecal_shared.roles import AdaptationVerdict, Role
from sitecal_shared.study import Study

# Sites are asked every few minutes, so an older answer no longer speaks for the present.
STALE_AFTER = timedelta(hours=1)


class Withheld(StrEnum):
    TOO_FEW = "too few patients"
    # A rate has too few patients, or would give a count away beside the others. No site says which.
    SMALL_COUNTS = "to protect small counts"
    POLICY = "the site’s policy"
    PUBLISHED = "see the publication table"
    NO_GUARANTEE = "no guarantee"  # so there is no such figure: every case is referred


class ShownRate(Record):
    rate: Rate | None
    withheld: Withheld | None


class ShownDrift(DriftReport):
    stale: bool


class SiteFindings(Record):
    name: str
    role: Role
    size: SizeBand
    guaranteed: bool
    coverage: ShownRate
    referred: ShownRate
    reported_error: ShownRate
    fairness: dict[str, GroupVerdict]  # by group; only those with a gap that can be assessed
    flagged: tuple[str, ...]  # the groups with a gap that is unlikely to be chance
    fairness_withheld: Withheld | None
    adaptation: AdaptationVerdict
    drift: ShownDrift | None  # None until the site first answers


class Findings(Record):
    id: str
    sites: tuple[SiteFindings, ...]  # by name: sites are never ranked
    results: Results
    files: tuple[str, ...]  # that can be downloaded


class FinishedStudy(Record):
    id: str
    name: str
    submitted: datetime
    has_model: bool  # an external one stays with its sites


def finished_studies(coordinator: Coordinator) -> list[FinishedStudy]:
    """Newest first."""
    query = select(Entry.proposal, Entry.submitted).where(Entry.state == State.FINISHED)
    with coordinator.store.reading() as session:
        return [
            FinishedStudy(
                id=proposal.id,
                name=proposal.study.name,
                submitted=submitted,
                has_model=not proposal.study.model.locked,
            )
            for proposal, submitted in session.execute(query.order_by(Entry.number.desc()))
            if not proposal.joining
        ]


def findings(coordinator: Coordinator, study_id: str) -> Findings:
    results = results_of(coordinator, study_id)
    with coordinator.store.reading() as session:
        drift = drift_reports(session, study_id)
    summaries = (site.summary for site in list_sites(results))
    sites = tuple(_site(summary, results.study, drift.get(summary.name)) for summary in summaries)
    return Findings(id=study_id, sites=sites, results=results, files=file_names(results))


def _site(summary: SiteSummary, study: Study, drift: DriftReport | None) -> SiteFindings:
    fairness = {
        group: verdict
        for group, verdict in zip(study.groups, summary.fairness, strict=False)
        if any(gap for _, gap in verdict)
    }
    return SiteFindings(
        name=summary.name,
        role=summary.role,
        size=summary.size,
        guaranteed=summary.guaranteed,
        coverage=_rate(summary, "coverage"),
        referred=_rate(summary, "referred"),
        reported_error=_rate(summary, "reported_error"),
        fairness=fairness,
        flagged=tuple(
            group
            for group, verdict in fairness.items()
            if any(gap and not gap.could_be_chance for _, gap in verdict)
        ),
        fairness_withheld=None if fairness or not study.groups else _why(summary, "fairness"),
        adaptation=summary.adaptation,
        drift=ShownDrift(**dict(drift), stale=_is_stale(drift.answered)) if drift else None,
    )


def _rate(summary: SiteSummary, figure: Figure) -> ShownRate:
    rate = getattr(summary.figures, figure)
    return ShownRate(rate=rate, withheld=None if rate else _why(summary, figure))


def _why(summary: SiteSummary, figure: Figure) -> Withheld:
    if not summary.guaranteed and figure in ("coverage", "reported_error"):
        return Withheld.NO_GUARANTEE
    if summary.published:
        return Withheld.PUBLISHED
    if figure in summary.withheld_by_policy:
        return Withheld.POLICY
    return Withheld.TOO_FEW if figure == "fairness" else Withheld.SMALL_COUNTS


def _is_stale(answered: datetime) -> bool:
    return datetime.now(answered.tzinfo) - answered > STALE_AFTER
