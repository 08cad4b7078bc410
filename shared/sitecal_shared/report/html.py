"""A study's results as one HTML file that needs nothing else."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from jinja2 import BaseLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sitecal_shared.charts.confusion import MOST_CLASSES, confusion_chart
from sitecal_shared.charts.learning import learning_chart
from sitecal_shared.charts.reliability import reliability_chart
from sitecal_shared.charts.roc import roc_chart
from sitecal_shared.metrics.fairness import MIN_LEVEL, PERMUTATIONS
from sitecal_shared.metrics.rates import ERROR_LEVEL, MIN_PATIENTS
from sitecal_shared.report import masks, wording
from sitecal_shared.report.publication import PublicationTable
from sitecal_shared.report.sites import list_sites
from sitecal_shared.results import Results, SiteResults
from sitecal_shared.settings.untrained import settings_in_force
from sitecal_shared.study import Study


def render_report(results: Results) -> str:
    return _environment().get_template("report.html").render(_context(results))


def report_section(results: Results, name: str) -> Markup:
    """One block of report.html, for another page that has the report's stylesheet."""
    template = _environment().get_template("report.html")
    return Markup("".join(template.blocks[name](template.new_context(_context(results)))))


def site_section(site: SiteResults, study: Study) -> Markup:
    """One site's card, unfolded."""
    card = _environment().get_template("mask_site.html" if site.held_out.masks else "site.html")
    alpha = study.calibration.alpha
    return Markup(card.render(site=site, sites=[site], number=1, study=study, alpha=alpha))


def _context(results: Results) -> dict[str, Any]:
    return {
        "results": results,
        "study": results.study,
        "alpha": results.study.calibration.alpha,
        "sites": list_sites(results),
        "publication": PublicationTable.of(results),
        "settings": list(_flatten(settings_in_force(results.study))),
    }


@cache
def _environment() -> Environment:
    return new_environment(PackageLoader(__package__))


def new_environment(loader: BaseLoader) -> Environment:
    """With the filters, charts and constants that the report's macros need."""
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=wording.percent,
        percent_interval=wording.percent_interval,
        target=wording.target,
        error_limit=wording.error_limit,
        merged_name=wording.merged_name,
        counted=wording.counted,
        reason=wording.REFERRALS.get,
    )
    environment.globals.update(
        confusion_chart=confusion_chart,
        learning_chart=learning_chart,
        mask_figure=masks.figure,
        mask_interval=masks.interval,
        reliability_chart=reliability_chart,
        roc_chart=roc_chart,
        ERROR_LEVEL=ERROR_LEVEL,
        MASK_MEASURES=masks.MASK_MEASURES,
        MEASURES=wording.MEASURES,
        MIN_LEVEL=MIN_LEVEL,
        MIN_PATIENTS=MIN_PATIENTS,
        MOST_CLASSES=MOST_CLASSES,
        PERMUTATIONS=PERMUTATIONS,
        RULES=wording.RULES,
    )
    return environment


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """The settings that have a value, under their keys in the study file."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, bool):
            yield prefix + key, str(value).lower()
        elif value != []:
            yield prefix + key, ", ".join(map(str, value if isinstance(value, list) else [value]))
