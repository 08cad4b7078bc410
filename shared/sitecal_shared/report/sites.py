"""The sites in the order in which every output lists them."""

import re
from dataclasses import dataclass

from sitecal_shared.conformal.phrases import percent
from sitecal_shared.metrics.evaluation import Evaluation
from sitecal_shared.metrics.rates import SizeBand
from sitecal_shared.results import PublicFigures, Results, SiteResults, SiteSummary
from sitecal_shared.text import fold


@dataclass(frozen=True)
class ListedSite:
    summary: SiteSummary
    own: SiteResults | None  # a real coordinator has none

    @property
    def figures(self) -> Evaluation | PublicFigures:
        """For setting beside other sites', which a site of under 11 held-out patients never is."""
        if self.own and self.own.held_out.size != SizeBand.UNDER_11:
            return self.own.held_out
        return self.summary.figures

    @property
    def error_limit(self) -> str:
        """Under `max_error`. Only the site itself knows whether it has shown the limit."""
        bound = self.own.guarantee.error_bound if self.own else None
        return percent(bound.max_error) if bound and bound.holds else "not shown"

    @property
    def patients(self) -> str:
        return f"{sum(self.own.patients.values()):,}" if self.own else self.summary.size.value


def list_sites(results: Results) -> list[ListedSite]:
    """By name. Sites differ in size and case mix, so an order of merit would mislead."""
    own = {site.name: site for site in results.sites}
    summaries = sorted(results.summaries, key=lambda summary: name_order(summary.name))
    return [ListedSite(summary, own.get(summary.name)) for summary in summaries]


def name_order(name: str) -> str:
    """Puts "Site 2" before "Site 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), fold(name))
