"""The publication table in its readers' words: one row for each site and item."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from sitecal_shared.metrics.rates import round_down, round_up
from sitecal_shared.publication.layout import Layout
from sitecal_shared.publication.table import Flow, Published, Ranged
from sitecal_shared.settings.publication import Metric, Part
from sitecal_shared.study import Study

METRIC_NAMES: dict[Metric, str] = {
    "auroc": "AUROC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "coverage": "Coverage",
    "referred": "Referred",
    "reported_error": "Reported labels wrong",
}
FLOW, DIAGNOSIS = "Patient flow", "Diagnosis"
FEWER_CLASSES = "†"

Withheld = Literal["", "policy", "small cells"]


@dataclass(frozen=True)
class TableRow:
    site: str
    part: Part
    variable: str
    level: str
    span: int = 1  # the levels that it covers
    patients: int | None = None
    figure: Ranged | None = None
    withheld: Withheld = ""
    fewer_classes: bool = False

    @property
    def heading(self) -> str:
        if self.part == "flow":
            return self.level.capitalize()
        return f"{self.variable}, {self.level}" if self.level else self.variable

    @property
    def estimate(self) -> str:
        """Of a metric that is shown. The table and the forest plot write it alike."""
        assert self.figure
        ends = dict.fromkeys(f"{end:.2f}" for end in (self.figure.least, self.figure.most))
        return " to ".join(ends) + FEWER_CLASSES * self.fewer_classes

    @property
    def interval(self) -> str:
        """Rounded outwards."""
        assert self.figure
        low, high = round_down(self.figure.low + 1e-9, 100), round_up(self.figure.high - 1e-9, 100)
        return f"{low:.2f}–{high:.2f}"


def site_rows(study: Study, site: str, own: Published) -> list[TableRow]:
    """Raises ValueError if `own` is not of the table that the study declares."""
    layout = Layout.of(study)
    return [
        *_flow(layout, site, own),
        *_characteristics(layout, site, own),
        *_metrics(study, layout, site, own),
    ]


def _why(own: Published, part: Part, shown: object) -> Withheld:
    if shown is not None:
        return ""
    return "policy" if part in own.refused else "small cells"


def _flow(layout: Layout, site: str, own: Published) -> Iterator[TableRow]:
    if not set(own.flow) <= set(layout.flow):
        raise ValueError("an undeclared count")
    counts: dict[str, int | None] = {stage: own.flow.get(stage) for stage in layout.flow}
    if layout.settings.flow:
        # Beside a withheld count, the total would give it away.
        counts = {"listed": sum(own.flow.values()) if len(own.flow) == len(Flow) else None} | counts
    for stage, count in counts.items():
        why = _why(own, "flow", count)
        yield TableRow(site, "flow", FLOW, str(stage), patients=count, withheld=why)


def _characteristics(layout: Layout, site: str, own: Published) -> Iterator[TableRow]:
    for block, cells in zip(layout.blocks, own.characteristics, strict=True):
        part, name, levels = block.part, block.group or DIAGNOSIS, block.levels
        if not cells:
            yield TableRow(site, part, name, "", len(levels), withheld=_why(own, part, None))
        elif [i for cell in cells for i in range(cell.start, cell.stop)] != [*range(len(levels))]:
            raise ValueError("cells that do not divide the levels")
        for cell in cells:
            merged = levels[cell.start : cell.stop]
            yield TableRow(site, part, name, " + ".join(merged), len(merged), cell.patients)


def _metrics(study: Study, layout: Layout, site: str, own: Published) -> Iterator[TableRow]:
    figures = {(given.metric, given.of_class): given for given in own.metrics}
    for metric in layout.settings.metrics:
        levels = enumerate(study.classes) if metric == "sensitivity" else [(None, "")]
        for number, level in levels:
            given = figures.pop((metric, number), None)
            row = TableRow(site, "metrics", METRIC_NAMES[metric], level)
            if given is None:
                yield replace(row, withheld=_why(own, "metrics", None))
            else:
                yield replace(row, figure=given.figure, fewer_classes=given.fewer_classes)
    if figures:
        raise ValueError("an undeclared metric")
