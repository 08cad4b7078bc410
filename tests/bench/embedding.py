"""Embedding a folder of synthetic 20x and 40x slides, beside the usual loop.

    python -m tests.bench.embedding

On a GPU it times whole pipelines with a ViT-L/16 of random weights. On a CPU, where the encoder
would hide everything else, it times reading, resizing and normalising.
"""

import argparse
import os
import statistics
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import torch

from sitecal.demo.slides import Tissue, paint, write_slide
from sitecal_client.embedding.device import reading_threads
from sitecal_client.embedding.folder import BagFolder
from sitecal_client.embedding.pipeline import Pipeline
from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.encoders.catalogue import CATALOGUE
from sitecal_client.encoders.loading import Loaded
from sitecal_client.encoders.networks import Network, own_output, timm_architecture
from sitecal_client.encoders.runner import Runner, has_fp8
from sitecal_client.slides.finding import find_sources
from tests.bench.embedding_baseline import Tiles

SCANS = {"20x": 0.5, "40x": 0.25}
UNI = CATALOGUE["uni"]
RECIPE = Recipe(encoder="uni", tile_um=128)
THREADS = reading_threads(1)


def textured(mpp, pixels=2880):
    """Tissue from edge to edge, with enough noise to cost as many bytes as a real scan."""
    um = pixels * mpp
    clean = paint((um, um), [Tissue((-um / 4, -um / 4, 1.25 * um, 1.25 * um))], mpp, seed=0)
    noise = np.random.default_rng(0).integers(-8, 9, clean.shape, np.int16)
    return (clean + noise).clip(0, 255).astype(np.uint8)


def write_scans(folder, mpp, slides, across):
    """RGB and YCbCr in turn, in Aperio's 240-pixel tiles, which line up with nobody's grid."""
    folder.mkdir()
    pixels, size = textured(mpp), (round(across * 128 / mpp),) * 2
    for number in range(slides):
        path, colour = folder / f"{number}.svs", ("rgb", "ycbcr")[number % 2]
        if number < 2:
            write_slide(path, pixels, mpp=mpp, colour=colour, size=size, tile=240)
        else:
            os.link(folder / f"{number % 2}.svs", path)
    return find_sources([folder])


def pipeline(runner, scratch, outcomes):
    folder = BagFolder(Path(tempfile.mkdtemp(dir=scratch)))
    return Pipeline(folder, RECIPE, Setup(), runner, THREADS, outcomes.append, lambda *_: None)


def ours(runner, sources, scratch):
    """Tiles a second, from opening the first slide to closing the last bag; and the bags."""
    outcomes, start = [], time.perf_counter()
    (run := pipeline(runner, scratch, outcomes)).run(sources)
    rate = sum(outcome.counts.tiles for outcome in outcomes) / (time.perf_counter() - start)
    return rate, [run.folder.bag(outcome.name) for outcome in outcomes]


def our_reading(runner, sources, scratch):
    tiles, run = 0, pipeline(runner, scratch, [])
    with run.batches(sources) as batches:
        for pieces in batches:
            if parts := [piece.tiles for piece in pieces if piece.tiles is not None]:
                tiles += len(runner.normalised(torch.cat(parts), torch.float32))
    run.folder.release_all()
    return tiles


def usual_reading(bags):
    loader = torch.utils.data.DataLoader(Tiles(bags, UNI.preprocessing), 32, num_workers=THREADS)
    return sum(len(batch) for batch in loader)


def usual_loop(network, tiles, batch):
    """The time at which each batch was done."""
    loader = torch.utils.data.DataLoader(tiles, batch, num_workers=THREADS, pin_memory=True)
    times = []
    with torch.no_grad(), torch.autocast("cuda", torch.float16):
        for inputs in loader:
            network(inputs.cuda(non_blocking=True)).cpu()
            times.append(time.perf_counter())
    return times


def usual(network, bags):
    """As those tools run: a loader for each slide."""
    slides, start = [Tiles([bag], UNI.preprocessing) for bag in bags], time.perf_counter()
    for tiles in slides:
        usual_loop(network, tiles, 256)
    return sum(map(len, slides)) / (time.perf_counter() - start)


def usual_at_best(network, bags, batch=128):
    """One loader for all slides, timed only once every worker is under way."""
    tiles = Tiles(bags, UNI.preprocessing)
    del tiles.tiles[len(tiles) - len(tiles) % (THREADS * batch) :]
    times = usual_loop(network, tiles, batch)
    return (len(tiles) - THREADS * batch) / (times[-1] - times[THREADS - 1])


def encoder_alone(runner, tiles, batches=40):
    start = time.perf_counter()
    runner.finish([runner.start(tiles) for _ in range(batches)][-1])
    return batches * len(tiles) / (time.perf_counter() - start)


def rates(work):
    """Tiles a second by the clock, and by processor time, which other programs disturb less."""
    before = os.times()
    tiles = work()
    after = os.times()
    return tiles / (after.elapsed - before.elapsed), tiles / (sum(after[:4]) - sum(before[:4]))


def on_cpu(folders, scratch, rounds):
    mean_colour = Network(torch.nn.Identity(), lambda _, tiles: tiles.mean(dim=(2, 3)))
    runner = Runner(Loaded(UNI, mean_colour, None, "0"), torch.device("cpu"))
    for scan, sources in folders.items():
        _, bags = ours(runner, sources, scratch)
        works = partial(usual_reading, bags), partial(our_reading, runner, sources, scratch)
        timed = [[rates(work) for work in works] for _ in range(rounds)]
        for kind, clock in enumerate(("second", "processor second")):
            theirs, mine = (statistics.median(row[who][kind] for row in timed) for who in (0, 1))
            figures = f"usual {theirs:,.0f}, ours {mine:,.0f}, {mine / theirs:.1f}x"
            print(f"{scan} reading, tiles a {clock}: {figures}")


def on_gpu(folders, scratch, modes):
    device = torch.device("cuda")
    with device:
        network = Network(timm_architecture(UNI), own_output)
    square = torch.from_numpy(textured(0.5, 16 * 224)).view(16, 224, 16, 224, 3)
    tiles = square.permute(0, 2, 4, 1, 3).reshape(256, 3, 224, 224).to(device)
    baselines = {}

    def row(mode):
        runner = Runner(Loaded(UNI, network, None, "0"), device, fp8=mode == "fp8")
        start = time.perf_counter()
        runner.prepare(tiles, expected_tiles=0, compile=mode != "eager")
        encoder_alone(runner, tiles, 2)
        print(f"{mode}: {runner.precision}, ready in {time.perf_counter() - start:.0f} s")
        print(f"  encoder alone {(alone := encoder_alone(runner, tiles)):,.0f} tiles/s")
        for scan, sources in folders.items():
            rate, bags = ours(runner, sources, scratch)
            print(f"  {scan} ours {rate:,.0f} tiles/s, {rate / alone:.0%} of the encoder's")
            for loop in (usual, usual_at_best):
                if (scan, loop) not in baselines:
                    baselines[scan, loop] = loop(network.to(device), bags[:2])
                theirs = baselines[scan, loop]
                print(f"    {loop.__name__} {theirs:,.0f} tiles/s; ours is {rate / theirs:.2f}x")

    for mode in modes:
        try:
            if mode != "fp8" or has_fp8(device):
                row(mode)
        except Exception:
            traceback.print_exc()


def main():
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=6 if gpu else 2, help="of each scan")
    parser.add_argument("--across", type=int, default=80 if gpu else 24, help="tiles")
    parser.add_argument("--rounds", type=int, default=3, help="on a CPU")
    parser.add_argument("--modes", nargs="+", default=["compiled", "fp8", "eager"])
    given = parser.parse_args()
    print(f"{torch.cuda.get_device_name() if gpu else 'CPU'}, {THREADS} reading threads")
    print(f"{given.slides} slides of {given.across**2:,} tiles for each scan", flush=True)
    print(f"Load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {
            scan: write_scans(Path(scratch) / scan, mpp, given.slides, given.across)
            for scan, mpp in SCANS.items()
        }
        if gpu:
            on_gpu(folders, scratch, given.modes)
        else:
            on_cpu(folders, scratch, given.rounds)
    print(f"Load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
