"""GlaS as three sites. No patient is in two sites or two splits."""

import zipfile

import pandas as pd

# Fixed before any result was seen. The six patients with the most images train, but for patient 1.
# The test images are half benign, and the three patients with one image each calibrate.
PATIENTS = {
    "A": {"train": [2, 10], "tune": [6], "calibrate": [8], "test": [1]},
    "B": {"train": [7, 9], "tune": [13], "calibrate": [12], "test": [3]},
    "C": {"train": [4, 11], "tune": [16], "calibrate": [14], "test": [5, 15]},
}
ROLES = dict.fromkeys(PATIENTS, "train")


def unpack(data, folder):
    """The case table. `folder` gets images/ and masks/."""
    if not folder.exists():
        with zipfile.ZipFile(data / "glas.zip") as archive:
            archive.extractall(folder)
    grades = pd.read_csv(data / "Grade.csv", skipinitialspace=True)
    cases = grades.iloc[:, :3].set_axis(["slide", "patient", "label"], axis="columns")
    places = [
        (patient, site, split)
        for site, splits in PATIENTS.items()
        for split, patients in splits.items()
        for patient in patients
    ]
    return cases.merge(pd.DataFrame(places, columns=["patient", "site", "split"]), validate="m:1")
