"""The publication table's metrics as a forest plot, with the federation's figures beneath."""

from collections.abc import Iterable

from sitecal_shared.charts.published_forest import Entry, SiteForest
from sitecal_shared.metrics.evaluation import Evaluation
from sitecal_shared.publication.layout import Layout
from sitecal_shared.publication.rows import FEWER_CLASSES, METRIC_NAMES, TableRow
from sitecal_shared.publication.table import Ranged
from sitecal_shared.results import Results
from sitecal_shared.settings.publication import Metric


def site_forest(results: Results, rows: Iterable[TableRow]) -> SiteForest | None:
    """None where no site could publish a metric."""
    layout = Layout.of(results.study)
    panels: dict[str, dict[str, Entry | None]] = {}
    patients = {}
    for row in rows:
        if row.part == "metrics":
            entry = Entry(row.figure, f"{row.estimate} ({row.interval})") if row.figure else None
            panels.setdefault(row.heading, {})[row.site] = entry
        elif row.part == "flow" and row.level == layout.evaluated and row.patients is not None:
            patients[row.site] = row.patients
    shown = {name: entries for name, entries in panels.items() if any(entries.values())}
    if not shown:
        return None
    summed = results.test if layout.settings.population == "test" else results.held_out
    overall = {
        METRIC_NAMES[metric]: entry
        for metric in layout.settings.metrics
        if summed and (entry := _overall(summed, metric, len(results.study.classes)))
    }
    target = {METRIC_NAMES["coverage"]: 1 - results.study.calibration.alpha}
    return SiteForest(shown, patients, overall, target, synthetic=results.synthetic)


def _overall(summed: Evaluation, metric: Metric, classes: int) -> Entry | None:
    """Just as finely as the report gives it elsewhere."""
    about = "" if summed.exact else "~"
    fewer = metric in ("auroc", "balanced_accuracy") and len(summed.roc) < classes
    if metric == "sensitivity" or (found := getattr(summed, metric)) is None:
        return None
    if metric == "auroc":
        point = Ranged(low=found, least=found, most=found, high=found)
        return Entry(point, f"{about}{found:.2f}{FEWER_CLASSES * fewer}")
    figure = Ranged(low=found.low, least=found.value, most=found.value, high=found.high)
    row = TableRow("", "metrics", "", "", figure=figure, fewer_classes=fewer)
    return Entry(figure, f"{about}{row.estimate} ({row.interval})")
