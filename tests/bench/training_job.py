"""One whole job in a fresh process: python -m tests.bench.training_job WHO FOLDER EPOCHS DEVICE."""

import sys
import time
from pathlib import Path


def sitecal(files, epochs, device):
    from sitecal_shared.settings.training import TrainingSettings
    from tests.bench.training_product import Rounds, bag_task, packed

    marks = [time.perf_counter()]
    store = packed(files, files[0].parents[1] / "store")
    marks.append(time.perf_counter())
    settings = TrainingSettings(batching="whole", rounds=epochs)
    epoch = Rounds(bag_task(store, device), len(files), settings, steps=len(files), batch_size=1)
    epoch()
    marks.append(time.perf_counter())
    for _ in range(epochs - 1):
        epoch()
    marks.append(time.perf_counter())
    print(
        f"  repacking {marks[1] - marks[0]:.1f} s, first epoch with set-up "
        f"{marks[2] - marks[1]:.1f} s, the rest {marks[3] - marks[2]:.1f} s ({epoch.describe()})"
    )


def baseline(name, files, epochs, device):
    from tests.bench.training_baselines import MODELS, usual_loop

    model = MODELS[name](1024, 512, 384)
    epoch = usual_loop(model, files, device, bags=1, tiles=None, workers=4)
    for _ in range(epochs):
        epoch()


def main(who, folder, epochs, device):
    import torch

    job = sorted(Path(folder).glob("*.h5")), int(epochs), torch.device(device)
    if who == "sitecal":
        sitecal(*job)
    else:
        baseline(who, *job)


if __name__ == "__main__":
    main(*sys.argv[1:])
