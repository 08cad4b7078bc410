"""Synthetic results of a study with many long names, and a publication table."""

import numpy as np

from sitecal_shared.metrics.detail import merge_cells
from sitecal_shared.publication.layout import Layout
from sitecal_shared.publication.table import Cell, Flow, Measurement, Published, Ranged
from sitecal_shared.study import Study
from tests.long_names import CLASSES, SITES
from tests.shared.report.studies import make_results

METRICS = ("auroc", "accuracy", "sensitivity", "coverage", "referred", "reported_error")


def so_many(names, count):
    """Beyond the names that there are, they differ only at the end."""
    numbered = (f"{name} {n}" for n in range(2, count) for name in names)
    return [*names, *(next(numbered) for _ in range(count - len(names)))][:count]


def large_study(classes=46, *, published=True):
    table = {"groups": ["sex"], "metrics": METRICS} if published else None
    names = so_many(CLASSES, classes)
    return Study(classes=names, groups={"sex": ("female", "male")}, publication=table)


def large_sizes(sites=20):
    """Held-out patients, about 4,000 for each 20 sites. The smallest have no guarantee."""
    sizes = np.geomspace(5, 1000, sites).round().astype(int).tolist()
    return dict(zip(so_many(SITES, sites), sizes, strict=True))


def large_results(classes=46, sites=20, *, exact=True):
    study, sizes = large_study(classes), large_sizes(sites)
    return with_table(make_results(study, sizes, exact=exact), sizes)


def with_table(results, sizes):
    summaries = (
        summary.model_copy(update={"published": _published(results.study, sizes[summary.name])})
        for summary in results.summaries
    )
    return results.model_copy(update={"summaries": tuple(summaries)})


def _published(study, patients):
    rng, blocks = np.random.default_rng(patients), []
    for block in Layout.of(study).blocks:
        counts = rng.multinomial(patients, rng.dirichlet(np.ones(len(block.levels))))
        cells = [
            Cell(start=run.start, stop=run.stop, patients=counts[run].sum())
            for run in merge_cells(counts)
        ]
        blocks.append(cells)
    figure = Ranged(low=0.6, least=0.8, most=0.8 + 1 / (patients + 5), high=1)
    alone = [cell.start for cell in blocks[0] if cell.stop == cell.start + 1]
    return Published(
        smallest_cell=11,
        refused=(),
        flow=dict.fromkeys(Flow, patients),
        characteristics=blocks,
        metrics=[
            Measurement(metric=metric, of_class=label, figure=figure)
            for metric in (METRICS if patients > 10 else ())
            for label in (alone if metric == "sensitivity" else [None])
        ],
    )
