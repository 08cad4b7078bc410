"""Synthetic sites, with their worklists served."""

from contextlib import contextmanager
from dataclasses import dataclass

import h5py
import numpy as np
import pandas as pd

import sitecal
from sitecal_client.approvals import Approvals
from sitecal_client.worklist.app import create_worklist
from sitecal_shared.identity.roster import Roster, create_identity, public_identity
from sitecal_shared.protocol.proposal import Proposal
from tests.small_study import QUICK
from tests.web import Person, program, served

WIDTH = 32


@dataclass
class Served:
    web: object
    url: str

    def person(self, role="viewer"):
        return Person(self.url, role)

    def program(self, role="viewer"):
        return program(self.web, self.url, role)


@contextmanager
def worklist(folder):
    web = create_worklist(folder)
    with served(web) as url:
        yield Served(web, url)


def grid(tiles, side=256):
    """Corners that fill a disc from its middle outwards."""
    reach = int(tiles**0.5) + 1
    places = np.mgrid[-reach:reach, -reach:reach].reshape(2, -1).T
    return (places[np.argsort(np.hypot(*(places * [0.7, 1]).T))[:tiles]] + reach) * side


def add_coordinates(ward, patient):
    with h5py.File(ward.features / f"slide-of-{patient}.h5", "a") as file:
        file["coords"] = grid(len(file["features"]))
    ward.settle()


def offer(folder, study, others, scratch, study_id="0123456789ab"):
    keys = {name: create_identity(scratch / f"{study_id}-{n}") for n, name in enumerate(others)}
    settings = folder.settings()
    roster = Roster(identities={settings.name: public_identity(folder.identity), **keys})
    proposal = Proposal(id=study_id, study=study, seed=0, roster=roster)
    return Approvals(folder).receive(proposal, settings)


def own_study(parent, site, classes, patients, **settings):
    """One site's folder after a study of these classes, and more patients like its own."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((len(classes), WIDTH))

    def draw():
        label, tiles = rng.integers(len(classes)), rng.standard_normal((40, WIDTH))
        tiles[:15] += centres[label] + rng.standard_normal(WIDTH)
        return classes[label], tiles.astype(np.float32)

    (parent / "features").mkdir()
    rows = []
    for number in range(patients):
        label, tiles = draw()
        rows.append({"patient": f"p{number}", "slide": f"s{number}", "label": label, "site": site})
        with h5py.File(parent / "features" / f"s{number}.h5", "w") as file:
            file["features"] = tiles
    study = sitecal.simulate(
        pd.DataFrame(rows), parent / "features", parent / "out", settings=QUICK | settings
    )
    return study.sites[site], [draw() for _ in range(200)]
