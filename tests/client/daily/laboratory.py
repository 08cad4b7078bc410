"""A site whose release was calibrated on synthetic slide files, and which watches for more."""

import shutil
from dataclasses import replace

import sitecal
from sitecal.demo.scanned import SCANNING, write_random_encoder, write_scans
from tests.client.daily.ward import Ward
from tests.client.slides.scans import scan
from tests.small_study import QUICK


def study_of_slides(parent):
    cases, slides = write_scans(parent, (replace(SCANNING[0], name="North", patients=52),))
    encoder = write_random_encoder(parent)
    return sitecal.simulate(cases, slides, parent / "study", encoder=encoder, settings=QUICK)


class Laboratory(Ward):
    def __init__(self, site, parent):
        super().__init__(site, parent, ())

    def scan(self, slide, change=None):
        scan(self.features / f"{slide}.svs", mpp=1.0, seed=len(self.truth))

    def receive(self, patient, file):
        """Lists a file, and copies it in if it lies elsewhere."""
        if not file.is_relative_to(self.features):
            shutil.copyfile(file, self.features / file.name)
        self.rows.append((patient, file.name))
        self.save_list()

    def kept(self, pattern="*.h5"):
        return sorted(self.folder.embedded.rglob(pattern))
