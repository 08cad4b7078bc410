"""Setting up one device's pipeline, in this process or as a worker for another."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch

from sitecal_client.embedding.folder import BagFolder, Outcome
from sitecal_client.embedding.pipeline import Pipeline
from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.encoders.catalogue import find_encoder
from sitecal_client.encoders.loading import Loaded, load_encoder
from sitecal_client.encoders.runner import Runner
from sitecal_client.slides.finding import Source
from sitecal_client.training.hardware import keep_gpus_exact
from sitecal_shared.errors import SitecalError, listing

# Python's own share of each read allows no more to be busy at once.
_MOST_THREADS = 16


def chosen_devices(setup: Setup) -> tuple[str, ...]:
    gpus = tuple(f"cuda:{number}" for number in range(torch.cuda.device_count()))
    asked = ["cuda:0" if name == "cuda" else name for name in map(str.lower, setup.devices)]
    if unknown := [name for name in asked if name not in ("cpu", *gpus)]:
        raise SitecalError(
            f"This machine has no device {listing(unknown)}. Use {listing(['cpu', *gpus], 9)}."
        )
    return tuple(asked) or gpus or ("cpu",)


def reading_threads(devices: int) -> int:
    """A scheduler may allow a job fewer cores than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = (cores or 1) // devices
    return min(max(share - share // 8, 1), _MOST_THREADS)


def load_recipe(recipe: Recipe, setup: Setup) -> tuple[Loaded, Recipe]:
    """The encoder, and the recipe with its defaults and its digest filled in."""
    loaded = load_encoder(
        find_encoder(recipe.encoder),
        weights=setup.weights,
        trust_publisher_code=setup.trust_publisher_code,
    )
    if recipe.weights_sha256 not in (None, loaded.weights_sha256):
        raise SitecalError(
            f"These weights of {loaded.encoder.name} (digest {loaded.weights_sha256[:12]}) are not "
            f"those that made the earlier features ({(recipe.weights_sha256 or '')[:12]}). "
            "Give --weights the folder that holds those."
        )
    complete = {
        "encoder": loaded.encoder.name,
        "tile_um": round(float(recipe.tile_um or loaded.encoder.tile_um), 2),
        "weights_sha256": loaded.weights_sha256,
    }
    return loaded, recipe.model_copy(update=complete)


def embed_on(
    device_name: str,
    sources: Sequence[Source],
    out: Path,
    recipe: Recipe,
    setup: Setup,
    report: Callable[[Outcome], None],
    advance: Callable[[str, float], None],
) -> None:
    device, folder = torch.device(device_name), BagFolder(out)
    guesses_scale = recipe.tile_um is None and any(source.kind == "slide" for source in sources)
    loaded, recipe = load_recipe(recipe, setup)
    if guesses_scale and loaded.scale_unknown:
        raise SitecalError(
            f"{loaded.encoder.name} was trained on patches, whose size it cannot know. To cut "
            "slides alike, run `sitecal embed` with --tile-um, the patches' width in microns."
        )
    folder.require(recipe)
    keep_gpus_exact()
    runner = Runner(loaded, device, batch=setup.batch, fp8=recipe.fp8)
    threads = setup.threads or reading_threads(1)
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            Pipeline(folder, recipe, setup, runner, threads, report, advance).run(sources)
    except torch.OutOfMemoryError as error:
        raise SitecalError(
            f"{device} ran out of memory on batches of {runner.batch} tiles. "
            "Run again with a smaller --batch; finished slides are kept."
        ) from error
