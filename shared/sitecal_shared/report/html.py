"""A study's results as one HTML file that needs nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sitecal_shared.charts.learning import learning_chart
from sitecal_shared.charts.reliability import reliability_chart
from sitecal_shared.charts.roc import roc_chart
from sitecal_shared.metrics.detail import Row
from sitecal_shared.metrics.fairness import MIN_LEVEL, PERMUTATIONS
from sitecal_shared.metrics.rates import ERROR_LEVEL, MIN_PATIENTS
from sitecal_shared.names import FEW, in_words
from sitecal_shared.report import masks, wording
from sitecal_shared.report.class_guarantees import class_by_class
from sitecal_shared.report.matrix import MOST_CLASSES, confusion_matrix
from sitecal_shared.report.publication import PublicationTable
from sitecal_shared.report.sites import list_sites
from sitecal_shared.report.weak_spots import weak_spots, weakest_classes, worst_first
from sitecal_shared.results import Results, SiteResults
from sitecal_shared.settings.untrained import settings_in_force
from sitecal_shared.study import Study


def render_report(results: Results, table: PublicationTable | None = None) -> str:
    """Give the results' `table` if it is at hand, so that its plot is drawn only once."""
    return _environment().get_template("report.html").render(_context(results, table))


def report_section(results: Results, name: str) -> Markup:
    """One block of report.html, for another page that has the report's stylesheet."""
    template = _environment().get_template("report.html")
    return Markup("".join(template.blocks[name](template.new_context(_context(results)))))


def site_section(site: SiteResults, study: Study) -> Markup:
    """One site's card, unfolded."""
    card = _environment().get_template("mask_site.html" if site.held_out.masks else "site.html")
    alpha = site.guarantee.alpha  # a later release of the study may have another
    return Markup(card.render(site=site, sites=[site], number=1, study=study, alpha=alpha))


def _context(results: Results, table: PublicationTable | None = None) -> dict[str, Any]:
    return {
        "results": results,
        "study": results.study,
        "alpha": results.study.calibration.alpha,
        "sites": list_sites(results),
        "publication": table or PublicationTable.of(results),
        "settings": list(_flatten(settings_in_force(results.study))),
    }


@cache
def _environment() -> Environment:
    return new_environment()


def new_environment(*loaders: BaseLoader) -> Environment:
    """With the report's templates after any others, and all that its macros need."""
    environment = Environment(
        loader=ChoiceLoader([*loaders, PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        about=wording.about,
        exactly=wording.exactly,
        adaptation=wording.ADAPTATIONS.get,
        percent=wording.percent,
        percent_interval=wording.percent_interval,
        target=wording.target,
        error_limit=wording.error_limit,
        in_words=in_words,
        counted=wording.counted,
        reason=wording.REFERRALS.get,
    )
    environment.tests["crowded"] = _is_crowded
    environment.globals.update(
        class_by_class=class_by_class,
        confusion_matrix=confusion_matrix,
        learning_chart=learning_chart,
        mask_figure=masks.figure,
        mask_interval=masks.interval,
        reliability_chart=reliability_chart,
        roc_chart=roc_chart,
        weak_spots=weak_spots,
        weakest_classes=weakest_classes,
        worst_first=worst_first,
        ERROR_LEVEL=ERROR_LEVEL,
        FEW=FEW,
        MASK_MEASURES=masks.MASK_MEASURES,
        MEASURES=wording.MEASURES,
        MIN_LEVEL=MIN_LEVEL,
        MIN_PATIENTS=MIN_PATIENTS,
        MOST_CLASSES=MOST_CLASSES,
        PERMUTATIONS=PERMUTATIONS,
        RULES=wording.RULES,
    )
    return environment


def _is_crowded(rows: Sequence[Row]) -> bool:
    """Whether they need the page's whole width."""
    return len(rows) > FEW or any(len("".join(row.labels)) > 24 for row in rows)


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """The settings that have a value, under their keys in the study file."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, bool):
            yield prefix + key, str(value).lower()
        elif value != []:
            yield prefix + key, _listed([*map(str, value if isinstance(value, list) else [value])])


def _listed(values: list[str]) -> str:
    return ("; " if any("," in value for value in values) else ", ").join(values)
