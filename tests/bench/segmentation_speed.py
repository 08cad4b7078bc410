"""One network and loss, trained by sitecal and by a plain PyTorch loop with PIL augmentation."""

import random
import time
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader, Dataset

from sitecal_client.cases.table import read_cases
from sitecal_client.models.ops import Ops
from sitecal_client.models.weights import flat_weights
from sitecal_client.segmentation.crops import ZOOM, Crops
from sitecal_client.segmentation.folder import MaskFolder
from sitecal_client.segmentation.store import pack_regions
from sitecal_client.segmentation.task import MaskTask
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.study import Study

BATCH, STEPS = 16, 6


class Regions(Dataset):
    def __init__(self, images, slides, windows):
        self.pairs = [(images.source(slide).path, images.mask(slide)) for slide in slides]
        self.side, self.downsample = windows.side, windows.downsample

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        image, labels = map(Image.open, self.pairs[index])
        mask = labels.convert("L").point(lambda number: 255 * (number > 0))
        side = round(self.side * self.downsample * np.exp(random.uniform(-ZOOM, ZOOM)))
        left, top = (random.randint(0, max(length - side, 0)) for length in image.size)
        box, size = (left, top, left + side, top + side), (self.side, self.side)
        image, mask = (
            one.crop(box).resize(size, Image.Resampling.BILINEAR) for one in (image, mask)
        )
        if turn := random.randrange(8):
            image, mask = image.transpose(turn - 1), mask.transpose(turn - 1)
        if random.random() < 0.1:
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 2)))
        return torch.tensor(np.array(image)).permute(2, 0, 1), torch.tensor(np.array(mask))[None]


def plain_loop(task, regions):
    head, device = task.model(0), task.device
    optimiser = torch.optim.AdamW(head.parameters(), 1e-3)
    workers = 8 if device.type == "cuda" else 0
    loader = DataLoader(
        regions, BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    ops = Ops(lambda shape: torch.randint(256, shape, dtype=torch.uint8, device=device))
    bag, targets = torch.arange(BATCH, device=device), torch.full((BATCH, 1), 1 / BATCH).to(device)

    def train(steps):
        for tiles, masks in islice(loader, steps):
            crops = Crops(tiles.to(device).float(), bag, BATCH, masks=masks.to(device) / 255)
            optimiser.zero_grad()
            head.loss(replace(crops, ops=ops), targets).backward()
            optimiser.step()

    return train


def product(task, images, settings):
    trainer = LocalTrainer(task, np.arange(images), np.ones(images, int), np.ones(2), settings)
    fixed = {"batch_size": BATCH, "learning_rate": 1e-3, "correction": None, "optimiser": None}
    weights = flat_weights(trainer.model)
    return lambda steps: trainer.run(weights, steps=steps, seed=0, **fixed)


def compare(cases, out, preset):
    """On a CPU the time is processor time, and on a GPU it is the clock's."""
    study = Study.model_validate(
        {"classes": ("a", "b"), "preset": preset, "training": {"tiles": 1}}
    )
    slides, settings = list(cases["slide"]), study.training
    images = MaskFolder(out / "glas", read_cases(cases, masks=True))
    store, rows = pack_regions(images, slides, out / "store"), np.arange(len(slides))[:, None]
    task = MaskTask(store, rows, model=study.model, augmentation=settings.augmentation)
    in_float32 = settings.model_copy(update={"precision": "float32"})

    def now():
        if task.device.type == "cuda":
            torch.cuda.synchronize()
            return time.perf_counter()
        return time.process_time()

    for name, train in {
        "Plain loop": plain_loop(task, Regions(images, slides, task.windows)),
        "sitecal, float32": product(task, len(slides), in_float32),
        "sitecal": product(task, len(slides), settings),
    }.items():
        train(STEPS // 2)
        start = now()
        train(STEPS)
        print(f"{name}: {STEPS * BATCH / (now() - start):.0f} crops a second on {task.device}")
