"""The tile model's training speed, beside a plain PyTorch loop with PIL augmentation.

python -m tests.bench.pixels_speed [--backbone resnet18] [--pixels 96] [--steps 20]

Both train one network from scratch on PatchCamelyon, in batches of 64, with flips, quarter turns,
JPEG and blur. On a CPU the time is processor time, and on a GPU it is the clock's.
"""

import argparse
import io
import random
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageFilter
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from sitecal_client.models.weights import flat_weights
from sitecal_client.pixels.folder import open_images
from sitecal_client.pixels.task import TileTask
from sitecal_client.pixels.tiles import pack_tiles
from sitecal_client.training.hardware import Arithmetic, best_device
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.study import Study
from tests.bench.pixels_data import unpacked

BATCH, DEVICE = 64, best_device()


class Patches(Dataset):
    def __init__(self, files, labels, pixels):
        self.files, self.labels, self.pixels = files, labels, pixels

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = Image.open(self.files[index]).convert("RGB").resize((self.pixels, self.pixels))
        if turn := random.randrange(8):
            image = image.transpose(turn - 1)
        if random.random() < 0.5:
            image.save(saved := io.BytesIO(), "JPEG", quality=random.randint(50, 100))
            image = Image.open(saved)
        if random.random() < 0.1:
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 2)))
        tile = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        return (tile / 255 - 0.5) / 0.25, self.labels[index]


def plain_loop(files, labels, asked):
    network = timm.create_model(asked.backbone, num_classes=2).to(DEVICE)
    optimiser = torch.optim.AdamW(network.parameters(), 3e-4)
    workers = 8 if DEVICE.type == "cuda" else 0
    patches = Patches(files, labels, asked.pixels)
    loader = DataLoader(
        patches, BATCH, shuffle=True, num_workers=workers, persistent_workers=bool(workers)
    )

    def train(steps):
        for tiles, truth in islice(loader, steps):
            optimiser.zero_grad()
            cross_entropy(network(tiles.to(DEVICE)), truth.to(DEVICE)).backward()
            optimiser.step()

    return train, lambda steps: list(islice(loader, steps))


def product(store, labels, study, precision):
    settings, rows = (
        study.training.model_copy(update={"precision": precision}),
        np.arange(len(labels)),
    )
    task = TileTask(
        store, rows[:, None], model=study.model, classes=2, augmentation=settings.augmentation
    )
    trainer = LocalTrainer(task, rows, labels, np.ones(2), settings)
    fixed = {"batch_size": BATCH, "learning_rate": 3e-4, "correction": None, "optimiser": None}
    weights, rng = flat_weights(trainer.model), np.random.default_rng(0)

    def feed(steps):
        groups = rng.integers(len(rows), size=(steps, BATCH))
        list(task.batches(groups, 1, rng, Arithmetic()))

    return lambda steps: trainer.run(weights, steps=steps, seed=0, **fixed), feed


def tiles_a_second(work, steps):
    def now():
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
            return time.perf_counter()
        return time.process_time()

    work(2)
    start = now()
    work(steps)
    return steps * BATCH / (now() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--pixels", type=int, default=96)
    parser.add_argument("--steps", type=int, default=20, choices=range(1, 94), metavar="1 to 93")
    asked = parser.parse_args()
    backbone = {"name": asked.backbone, "pixels": asked.pixels}
    study = Study(classes=("0", "1"), model={"head": "tile", "backbone": backbone})
    with tempfile.TemporaryDirectory() as scratch:
        table, folder = unpacked("pcam", Path(scratch))
        slides, labels = list(table["slide"]), table["label"].to_numpy(np.int64)
        start = time.process_time()
        store = pack_tiles(
            open_images(folder), slides, Path(scratch), study.model.backbone, mpp=None
        )
        print(f"Decoding once: {len(slides) / (time.process_time() - start):,.0f} a core-second")
        loops = {
            "Plain loop": plain_loop([folder / slide for slide in slides], labels, asked),
            "sitecal, float32": product(store, labels, study, "float32"),
            "sitecal": product(store, labels, study, "auto"),
        }
        for name, parts in loops.items():
            training, feeding = (tiles_a_second(part, asked.steps) for part in parts)
            print(
                f"{name}: trains on {training:,.0f} tiles a second; its feed gives {feeding:,.0f}"
            )


if __name__ == "__main__":
    main()
