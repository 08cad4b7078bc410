"""Figures across the sites of a study of pixels. Only a simulation holds every site's images."""

from collections.abc import Sequence
from pathlib import Path

from sitecal_client.folder import SiteFolder
from sitecal_client.pixels.held import held_images, true_masks
from sitecal_client.pixels.pictures import (
    as_pixels,
    example_tiles,
    montage_png,
    saliency_png,
    stains_png,
)
from sitecal_client.release.release import load_release
from sitecal_client.slides.slide import Pixels
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import write_bytes

MOST_IN_MONTAGE = 24


def simulated_sites(out: Path) -> list[SiteFolder]:
    folders = map(SiteFolder, sorted(out.glob("sites/*")))
    return [folder for folder in folders if folder.settings_file.exists()]


def write_comparison(
    sites: Sequence[SiteFolder], out: Path, release_name: str | None
) -> list[Path]:
    if release_name:
        raise SitecalError("A release is one site's. With --release, name that site's folder.")
    means, labels, figures, tiles = {}, {}, {}, dict[str, Pixels]()
    for folder in sites:
        release = load_release(folder)
        name, pipeline = release.manifest.site, release.pipeline
        patients, shown = held_images(folder, release)
        means[name] = patients.means
        if len(tiles) < MOST_IN_MONTAGE:
            tiles[name] = as_pixels(example_tiles(pipeline, patients, shown))
            labels[name] = [patients.cohort.label_names[row] for row in shown]
        masks = true_masks(folder, release, patients, shown)
        figures[f"grad-cam-{folder.root.name}.png"] = saliency_png(pipeline, patients, shown, masks)
    figures["stains.png"] = stains_png(means, federation=pipeline.mean)
    figures["montage.png"] = montage_png(tiles, labels)
    for file, content in figures.items():
        write_bytes(out / file, content)
    return [out / file for file in figures]
