"""Synthetic inputs of two sizes, for timing commands. Bags are tiny."""

from dataclasses import dataclass

import h5py
import numpy as np
import pandas as pd
from scipy.special import softmax

from sitecal_client.ledger import Ledger
from sitecal_server.store.audit import record
from sitecal_shared.storage.atomic import disposable

TILES, WIDTH = 12, 48


@dataclass(frozen=True)
class Size:
    classes: int
    sites: int
    patients: int  # in a study
    rows: int  # of probabilities
    cases: int  # that a site has predicted, of which a tenth are diagnosed
    entries: int  # in a site's ledger, and in the coordinator's audit log
    slides: int

    @property
    def class_names(self):
        return [f"Type {number:02}" for number in range(self.classes)]

    @property
    def site_names(self):
        return [f"Hospital {number:02}" for number in range(self.sites)]

    def draw(self, count, rng):
        """Each patient's class and site, by number. Both have long tails."""
        tails = (np.geomspace(1, length**-0.7, length) for length in (self.classes, self.sites))
        return [rng.choice(len(tail), count, p=tail / tail.sum()) for tail in tails]

    def table(self, labels, sites, rng):
        return pd.DataFrame(
            {
                "patient": [f"p{number:06}" for number in range(len(labels))],
                "label": np.array(self.class_names)[labels],
                "site": np.array(self.site_names)[sites],
                "sex": rng.choice(["female", "male"], len(labels)),
            }
        )

    def bags(self, labels, sites, rng):
        means = np.random.default_rng(0).normal(size=(self.classes + self.sites, WIDTH))
        for label, site in zip(labels, sites, strict=True):
            centre = 0.6 * means[label] + 0.2 * means[self.classes + site]
            yield rng.normal(rng.normal(centre, 0.7), size=(TILES, WIDTH)).astype(np.float32)


SIZES = {
    "small": Size(classes=3, sites=4, patients=400, rows=1000, cases=200, entries=200, slides=1),
    "large": Size(
        classes=46, sites=20, patients=3000, rows=100_000, cases=20_000, entries=20_000, slides=40
    ),
}


def probabilities(size):
    rng = np.random.default_rng(1)
    labels, sites = size.draw(size.rows, rng)
    logits = 3 * rng.normal(3 * np.eye(size.classes)[labels])
    columns = pd.DataFrame(softmax(logits, axis=1), columns=size.class_names).add_prefix("p_")
    return size.table(labels, sites, rng).join(columns)


def write_cohort(size, folder):
    """The case table and the feature folder."""
    rng, features = np.random.default_rng(2), folder / "features"
    labels, sites = size.draw(size.patients, rng)
    table = size.table(labels, sites, rng)
    features.mkdir(parents=True)
    for patient, tiles in zip(table["patient"], size.bags(labels, sites, rng), strict=True):
        with h5py.File(features / f"{patient}.h5", "w") as file:
            file["features"] = tiles
    table.assign(slide=table["patient"]).to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv", features


def arrivals(size):
    """New patients' labels and bags, like the first site's."""
    rng = np.random.default_rng(3)
    labels = size.draw(size.cases, rng)[0]
    bags = size.bags(labels, np.zeros_like(labels), rng)
    return zip(np.array(size.class_names)[labels].tolist(), bags, strict=True)


def lengthen_ledger(folder, entries):
    """With its own disclosures again."""
    ledger = Ledger(folder.ledger)
    known = [entry.disclosure for entry in ledger.entries]
    with disposable():
        for number in range(entries - len(known)):
            ledger.append(known[number % len(known)])


def lengthen_audit_log(coordinator, entries):
    with coordinator.store.writing() as session:
        for number in range(entries):
            record(session, "ann", "invite", detail=f"'Hospital {number}'")
