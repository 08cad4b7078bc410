"""Exact results. Only someone who holds every site's folder can put these together."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from sitecal_client.folder import StudyFolder
from sitecal_shared.metrics.evaluation import Evaluation, evaluate
from sitecal_shared.metrics.tables import Tables, summed
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.results import Results, SiteResults
from sitecal_shared.storage.documents import load_document


def exact_results(disclosed: Results, folders: Collection[StudyFolder]) -> Results:
    def overall(population: Holding) -> Evaluation:
        totals = summed(_stored(folder.tables(population)) for folder in folders)
        return evaluate(totals, disclosed.study, exact=True)

    sites = tuple(load_document(folder.results, SiteResults) for folder in folders)
    exact = {
        "exact": True,
        "sites": sites,
        "held_out": overall(Holding.HELD_OUT),
        "test": overall(Holding.TEST) if any(site.test for site in sites) else None,
    }
    return disclosed.model_copy(update=exact)


def _stored(path: Path) -> Tables:
    with np.load(path) as tables:
        return dict(tables)
