"""Every head with every output layer, with and without elimination, on synthetic hospitals.

Each is a short study, whose release must then predict as the study did.
"""

import os
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from sitecal.demo.hospitals import WIDTH
from sitecal_client.models.outputs.registry import OUTPUTS
from sitecal_client.models.poolings import POOLINGS
from sitecal_client.models.pretrained import FOLDER_VARIABLE
from tests.client.models.textbook import random_checkpoint, save_checkpoint
from tests.deploy.test_heads import accuracy_if_prediction_agrees, write_placed_cohort


def main():
    with TemporaryDirectory() as scratch:
        os.environ[FOLDER_VARIABLE], folder = scratch, Path(scratch)
        cohort = write_placed_cohort(folder)
        checksum = save_checkpoint(folder, random_checkpoint(WIDTH, layers=1))
        encoder = {"sha256": checksum, "layers": 1}
        for elimination, output, head in product(["proxy", "none"], OUTPUTS, POOLINGS):
            choices = head, output, elimination
            out = folder / "-".join(choices)
            accuracy = accuracy_if_prediction_agrees(cohort, out, encoder, *choices)
            print(f"{head:15}{output:17}{elimination:7}accuracy {accuracy:.2f}", flush=True)


if __name__ == "__main__":
    main()
