"""Time sitecal's training beside the usual loops, on synthetic bags. See docs/benchmarks.md."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

import h5py
import numpy as np
import torch

from sitecal_client.models.pretrained import FOLDER_VARIABLE
from sitecal_client.training.hardware import best_device
from sitecal_shared.settings.output import OUTPUTS
from sitecal_shared.settings.training import TrainingSettings
from tests.bench.profiles import print_profile
from tests.bench.training_baselines import MODELS, SAMPLED_BAGS, SAMPLED_TILES, usual_loop
from tests.bench.training_models import usual_models
from tests.bench.training_product import Rounds, bag_task, packed
from tests.client.models.names import OF_EMBEDDINGS
from tests.client.models.textbook import random_checkpoint, save_checkpoint

# A bag's mean number of tiles, and their width.
SHAPES = {"standard": (12_000, 1024), "wide": (12_000, 1536), "small": (40, 192), "one": (1, 768)}
CORES = os.cpu_count()
# Each head with the plain output layer, and each other output layer on ABMIL.
HEADS = [name for name in OF_EMBEDDINGS if name != "abmil"]
VARIANTS = {name: {"head": name} for name in HEADS} | {
    name: {"output": name} for name in OUTPUTS if name != "softmax"
}


def write_cohort(folder, shape, slides, dtype):
    """Log-normal bag sizes, scaled to the shape's mean."""
    tiles, width = SHAPES[shape]
    rng = np.random.default_rng(0)
    spread = np.clip(rng.lognormal(0, 0.6, slides), 0.05, 5)
    sizes = np.ceil(spread / spread.mean() * tiles).astype(int) if tiles > 1 else [1] * slides
    pool = rng.standard_normal((max(sizes) + slides, width), dtype=np.float32).astype(dtype)
    folder.mkdir()
    files = [folder / f"slide{slide:04}.h5" for slide in range(slides)]
    for slide, (path, size) in enumerate(zip(files, sizes, strict=True)):
        with h5py.File(path, "w") as file:
            file["features"] = pool[slide : slide + size]
            file["coords"] = 256 * np.stack(np.divmod(np.arange(size), 128), 1)
    return files


def race(title, baselines, ours, options):
    """All take turns, so that a busy spell slows them alike. The fastest baseline is 1x."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    rates = {name: [] for name in baselines | ours}
    for _ in range(1 + options.repeats):
        for name, work in (baselines | ours).items():
            began = clock()
            slides = work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            rates[name].append(slides / (clock() - began))
    rates = {name: timed[1:] for name, timed in rates.items()}
    fastest = max(median(rates[name]) for name in baselines)
    print(f"\n{title}: median slides/s (range)")
    for name, timed in rates.items():
        label = f"{name} ({ours[name].describe()})" if name in ours else name
        print(
            f"  {label:48}{median(timed):10.2f} ({min(timed):.2f} to {max(timed):.2f})"
            f"{median(timed) / fastest:8.2f}x",
            flush=True,
        )
    if options.profile:
        for name in list(ours)[: 1 if options.device.type == "cuda" else 2]:
            print_profile(ours[name], f"slide of {name}", options.profile)


def contenders(store, device, batching, *, steps, batch_size, **model):
    """With a default study's interventions on style, unless the name says otherwise."""
    slides, task = len(store.slides), bag_task(store, device, **model)

    def rounds(on=task, steps=steps, intervene=True, **settings):
        settings = TrainingSettings(batching=batching, **settings)
        return Rounds(on, slides, settings, steps=steps, batch_size=batch_size, intervene=intervene)

    ours = {"sitecal": rounds(rounds=1000), "sitecal, float32": rounds(precision="float32")}
    if device.type == "cuda" and not model:
        ours["sitecal, no interventions"] = rounds(rounds=1000, intervene=False)
        ours["sitecal, short job"] = rounds(rounds=1)
        ours["sitecal, 30 rounds of 8 steps"] = rounds(rounds=30, steps=8)
        with patch("torch.cuda.mem_get_info", return_value=(0, 1)):
            ours["sitecal, streamed"] = rounds(bag_task(store, device, **model), rounds=1000)
    return ours


def steady_state(shape, folder, device, options):
    tiles, width = SHAPES[shape]
    large = tiles > SAMPLED_TILES
    slides = options.slides or (96 if device.type == "cuda" or not large else 12)
    singles = write_cohort(folder / "float32", shape, slides, np.float32)
    halves = write_cohort(folder / "float16", shape, slides, np.float16)
    store = packed(singles, folder / "store")
    pooling = bag_task(store, torch.device("cpu")).model(0).pooling
    layers = width, pooling.features, pooling.score.in_features

    def usual(files, workers, **batch):
        # Worker processes pay only where a GPU leaves the cores idle, and the files are large.
        workers = workers if device.type == "cuda" and large else 0
        return {
            f"baseline, {name}": usual_loop(model(*layers), files, device, workers=workers, **batch)
            for name, model in MODELS.items()
        }

    steps = slides * (8 if device.type == "cuda" else 1)
    race(
        f"A: whole bags of {tiles:,} x {width:,}, one a step",
        usual(singles, 4, bags=1, tiles=None),
        contenders(store, device, "whole", steps=steps, batch_size=1),
        options,
    )
    # Small bags are not padded to 512 tiles, which would only slow the baseline.
    bags, taken = (SAMPLED_BAGS, SAMPLED_TILES) if large else (8, tiles)
    workers = max(CORES - 2, 1)
    draws = np.resize(halves, bags * (2 * workers if device.type == "cuda" else 2 if large else 16))
    race(
        f"B: {bags} bags a step, at most {SAMPLED_TILES} tiles of {tiles:,} x {width:,}",
        usual(draws, workers, bags=bags, tiles=taken),
        contenders(
            store, device, "sampled", steps=256 if device.type == "cuda" else 8, batch_size=bags
        ),
        options,
    )


def each_variant(names, shape, folder, device, options):
    """Loop A. A CPU gets one large bag and a small slide encoder, to finish in minutes."""
    (tiles, width), gpu = SHAPES[shape], device.type == "cuda"
    large = tiles > SAMPLED_TILES
    slides = options.slides or (48 if gpu or not large else 1)
    files = write_cohort(folder / shape, shape, slides, np.float32)
    store = packed(files, folder / f"store-{shape}")
    for name in names:
        model = dict(VARIANTS[name])
        if name == "slide-encoder":
            hidden, layers = (768, 11) if gpu else (256, 2)
            os.environ[FOLDER_VARIABLE] = str(folder)
            checksum = save_checkpoint(folder, random_checkpoint(width, hidden, layers))
            model["slide_encoder"] = {"sha256": checksum, "layers": layers}
        head = bag_task(store, torch.device("cpu"), **model).model(0)
        passes = 4 if gpu and name != "slide-encoder" else 1
        batch = {"workers": 4 if gpu and large else 0, "bags": 1, "tiles": None}
        race(
            f"A, {name}: whole bags of {tiles:,} x {width:,}, one a step",
            {
                f"baseline, {maker}": usual_loop(usual, files, device, **batch)
                for maker, usual in usual_models(head).items()
            },
            contenders(store, device, "whole", steps=slides * passes, batch_size=1, **model),
            options,
        )


def whole_job(folder, device, slides, options):
    """Fresh processes and an empty compiler cache. The feature files are in the page cache."""
    write_cohort(folder / "features", "standard", slides, np.float32)
    os.sync()
    print(f"\nWhole job: {options.epochs} epochs on {slides} whole bags", flush=True)
    seconds = {}
    for who in options.who:
        job = ["tests.bench.training_job", who, folder / "features", options.epochs, device]
        environment = os.environ | {"TRITON_CACHE_DIR": str(folder / "kernels")}
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", *map(str, job)], check=True, env=environment)
        seconds[who] = time.perf_counter() - began
        print(f"  {who}: {seconds[who]:.1f} s", flush=True)
    if len(seconds) > 1:
        print(f"  {seconds['plain'] / seconds['sitecal']:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help=f"any of {', '.join(SHAPES)} (the default), job, heads"
    )
    parser.add_argument("--only", nargs="+", choices=VARIANTS, help="of the heads and outputs")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["standard", "small"])
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--profile", type=int, default=0, metavar="ROWS")
    parser.add_argument("--device", type=torch.device, default=best_device())
    parser.add_argument("--slides", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=20, help="of the whole job")
    parser.add_argument("--who", nargs="+", default=["sitecal", "plain"], help="runs the whole job")
    options = parser.parse_args()
    device = options.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{name}, {CORES} cores, torch {torch.__version__}")
    for case in options.cases or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            if case == "job":
                whole_job(Path(folder), device, options.slides or 500, options)
            elif case == "heads":
                for shape in options.shapes:
                    each_variant(options.only or VARIANTS, shape, Path(folder), device, options)
            else:
                steady_state(case, Path(folder), device, options)


if __name__ == "__main__":
    main()
