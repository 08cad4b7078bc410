"""A site that watches for synthetic patients like those it was calibrated on."""

import shutil
import threading
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd

from sitecal.demo.hospitals import write_hospitals
from sitecal_client.daily.audit import audit_queue
from sitecal_client.daily.cases import case_history, cases_table
from sitecal_client.daily.diagnoses import record_diagnoses
from sitecal_client.daily.status import standing, workload
from sitecal_client.daily.store import Store
from sitecal_client.daily.watcher import Watcher
from sitecal_client.folder import SiteFolder
from tests.small_study import HOSPITALS, read_table, set_settings


def later_patients(folder):
    """The generator goes on where North's study table stopped. Each has one slide."""
    north = HOSPITALS[0]
    table, features = write_hospitals(folder, (replace(north, patients=400),), seed=1)
    patients = []
    for row in read_table(table).drop_duplicates("patient")[north.patients :].itertuples():
        with h5py.File(features / f"{row.slide}.h5") as file:
            patients.append((row.label, file["features"][:].astype(np.float32)))
    return patients


class Ward:
    def __init__(self, site, parent, patients):
        self.folder = SiteFolder(shutil.copytree(site, parent / "site"))
        self.list, self.features = parent / "list.csv", parent / "incoming"
        self.features.mkdir()
        self.rows, self.truth, self._patients = [], {}, iter(patients)
        self.save_list()
        self.set(watch__cases=str(self.list), watch__features=str(self.features))
        self.set(watch__audit_share=0, watch__every_seconds=0.02)
        self.store = Store(self.folder)
        self.compute = threading.Lock()
        self.restart()

    def restart(self):
        self.watcher = Watcher(self.folder, threading.Event(), self.compute)

    def set(self, **changes):
        set_settings(self.folder, **changes)

    def save_list(self):
        pd.DataFrame(self.rows, columns=["patient", "slide"]).to_csv(self.list, index=False)

    def scan(self, slide, change=lambda tiles: tiles):
        label, tiles = next(self._patients)
        with h5py.File(self.features / f"{slide}.h5", "w") as file:
            file["features"] = change(tiles)
        return label

    def arrive(self, count, change=lambda tiles: tiles):
        names = [f"new-{number:04}" for number in range(len(self.truth), len(self.truth) + count)]
        for name in names:
            self.truth[name] = self.scan(f"slide-of-{name}", change)
            self.rows.append((name, f"slide-of-{name}"))
        self.save_list()
        self.settle()
        return names

    def drift(self, count):
        return self.arrive(count, lambda tiles: tiles + np.linspace(-1, 1, tiles.shape[1]))

    def drift_until_the_alarm(self):
        while not standing(self.store).alarm:
            self.drift(10)

    def settle(self):
        self.watcher.look()
        self.watcher.look()
        assert workload(self.store).problem is None

    def awaiting(self):
        return [case.patient for case in audit_queue(self.store, limit=None)]

    def diagnose(self, patients, **options):
        given = {patient: self.truth[patient] for patient in patients}
        return record_diagnoses(self.store, given, actor="pathologist", **options)

    def case(self, patient):
        return case_history(self.store, patient).case

    def history(self, patient):
        return case_history(self.store, patient).predictions

    def table(self):
        return cases_table(self.store)

    def unprocessed(self):
        counts = workload(self.store).unprocessed_slides
        return {str(cause): count for cause, count in counts.items() if count}
