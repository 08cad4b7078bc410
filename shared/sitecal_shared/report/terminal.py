"""A study's results as a short table."""

from collections import Counter

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from sitecal_shared.metrics.evaluation import Evaluation
from sitecal_shared.names import short_names
from sitecal_shared.report.masks import figure
from sitecal_shared.report.sites import list_sites
from sitecal_shared.report.weak_spots import weak_spots
from sitecal_shared.report.wording import (
    ADAPTATIONS,
    counted,
    error_limit,
    percent,
    percent_interval,
    target,
)
from sitecal_shared.results import PublicFigures, Results
from sitecal_shared.text import printable

MOST_ROWS = 20
NAME_WIDTH = 32


def summary_table(results: Results) -> RenderableType:
    if results.held_out.masks:
        return _of_masks(results)
    patients = "Held out" if results.exact else "Patients"
    settings = results.study.calibration
    limit = ["Error limit"] if settings.max_error and results.exact else []
    table = _table(patients, "Guarantee", "Covered", "Referred", "Wrong", *limit)
    sites, names = list_sites(results), _names(results)
    shown, tabled = sites, results.study.publication and not results.exact
    if len(sites) > MOST_ROWS:
        shown = [site for site in sites if site.summary.guaranteed][:MOST_ROWS]
    for site in shown:
        covered, referred, wrong = [""] * 3 if tabled else _rates(site.figures)
        table.add_row(
            names[site.summary.name],
            _held_out(site.own.held_out) if site.own else site.patients,
            target(results.study.calibration.alpha) if site.summary.guaranteed else "none",
            covered,
            referred if site.summary.guaranteed else "all",
            wrong,
            *(site.error_limit for _ in limit),
        )
    table.add_section()
    table.add_row(
        "All sites", _held_out(results.held_out), "", *_rates(results.held_out), style="bold"
    )
    if results.test:
        table.add_row(
            "Test patients", _held_out(results.test), "", *_rates(results.test), style="bold"
        )

    notes = []
    if rest := len(sites) - len(shown):
        without = sum(not site.summary.guaranteed for site in sites)
        notes.append(f"In the report: {counted(rest, 'more site')}, {without} with no guarantee.")
    if balanced := results.held_out.balanced_accuracy:
        interval = percent_interval(balanced)
        notes.append(f"Balanced accuracy {percent(balanced)} (95% interval {interval}).")
    for title, (worst, *_) in weak_spots(results.held_out, results.study).items():
        notes.append(f"{title}: {printable(worst)}.")
    verdicts = Counter(ADAPTATIONS[site.summary.adaptation] for site in sites)
    if results.training or results.model:
        notes.append(
            f"Adaptation: {', '.join(f'{n} {name}' for name, n in verdicts.most_common())}."
        )
    if settings.max_error:
        notes.append(error_limit(settings))
    if results.exact:
        notes.append("Wrong: of the labels reported. A dash: too few patients.")
    else:
        notes.append("Wrong: of the labels reported. Patients: all, and not only those held out.")
        notes.append("A dash: withheld to protect small counts, or by the site's policy.")
    notes.append("Rates are of held-out patients; the report gives their intervals.")
    if tabled:
        notes.append("Each site's own figures are in the report's publication table alone.")
    return _with_notes(table, notes, results)


def _of_masks(results: Results) -> RenderableType:
    table = _table(
        "Guarantee", "Patients", "Calibrated\nDice", "Missed", "Dice\nat 0.5", "IoU\nat 0.5"
    )

    def cells(found: Evaluation | None) -> list[str]:
        if found is None or found.masks is None:
            return []
        shown = ("calibrated_dice", "missed", "dice", "iou")
        return [_held_out(found), *(figure(found.masks, name, exact=found.exact) for name in shown)]

    names = _names(results)
    for site in list_sites(results):
        table.add_row(
            names[site.summary.name],
            target(results.study.calibration.alpha) if site.summary.guaranteed else "none",
            *(cells(own.test if results.test else own.held_out) if (own := site.own) else ()),
        )
    table.add_section()
    table.add_row("All sites", "", *cells(results.test or results.held_out), style="bold")
    notes = [
        f"Means over {'test' if results.test else 'held-out'} patients. A dash: too few.",
        "Calibrated: the mask that a site with a guarantee delivers.",
        "Missed: the share of the structure's pixels that this mask leaves out.",
        "At 0.5: the mask of probabilities of 0.5 or more, which other sites deliver.",
    ]
    return _with_notes(table, notes, results)


def _names(results: Results) -> dict[str, Text]:
    names = [summary.name for summary in results.summaries]
    return dict(zip(names, map(Text, short_names(names, NAME_WIDTH)), strict=True))


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("Site", max_width=NAME_WIDTH, no_wrap=True)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _with_notes(table: Table, notes: list[str], results: Results) -> RenderableType:
    if not results.exact:
        notes.append("Rates are rounded; exact figures stay at the sites.")
    if results.synthetic:
        notes.append("The data are synthetic: these figures say nothing about real patients.")
    return Group(table, Text("\n" + "\n".join(notes)))


def _held_out(evaluation: Evaluation) -> str:
    return "" if evaluation.patients is None else f"{evaluation.patients:,}"


def _rates(figures: Evaluation | PublicFigures) -> list[str]:
    rates = (figures.coverage, figures.referred, figures.reported_error)
    return [percent(rate) if rate else "-" for rate in rates]
