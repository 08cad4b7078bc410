"""Figures of a study of pixels. Most show patients' tissue, so none is ever sent anywhere."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from sitecal_client.patients import Patients
from sitecal_client.pixels import descriptor, stains
from sitecal_client.pixels.pooling import TileBatch
from sitecal_client.pixels.saliency import grad_cam
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.scoring import pipeline_task
from sitecal_client.slides.slide import Pixels
from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.charts.svg import BLUE, INK, to_png

SHOWN = 8
# Each stain's strength: haematoxylin, eosin and the remainder.
STAININGS = {
    "Pale": (0.7, 0.7, 0.7),
    "More haematoxylin": (1.3, 0.8, 1),
    "More eosin": (0.8, 1.6, 1),
}
_CELL_INCHES, _DPI = 1.15, 130


def examples(labels: Ints, rows: Ints) -> Ints:
    """A few of these rows, with the classes taken in turn."""
    rows = np.random.default_rng(0).permutation(rows)
    turn = np.zeros(len(rows), np.int64)
    for label in np.unique(labels[rows]):
        own = labels[rows] == label
        turn[own] = np.arange(own.sum())
    chosen: Ints = rows[np.argsort(turn, kind="stable")[:SHOWN]]
    return chosen[np.argsort(labels[chosen], kind="stable")]


def example_tiles(pipeline: Pipeline, patients: Patients, rows: Ints) -> Tensor:
    task = pipeline_task(replace(pipeline, tile_filter={}), patients)
    return task.sample(rows, 1, np.random.default_rng(0)).tiles[:, :3]


def saliency_png(
    pipeline: Pipeline, patients: Patients, rows: Ints, masks: Sequence[Flags | None] = ()
) -> bytes:
    """One tile of each row: Grad-CAM before and after adaptation, and under other stains.

    Every map of a tile is for one class, which is the release's likeliest. The tiles'
    true `masks`, where there are any, get a row of their own.
    """
    task, tiles = pipeline_task(pipeline, patients), example_tiles(pipeline, patients, rows)
    adapted = pipeline.head(task)
    views = {"Not adapted": (replace(pipeline, adapter={}).head(task), tiles)}
    views |= {"Adapted": (adapted, tiles)} if pipeline.adapter else {}
    for name, gains in STAININGS.items():
        amounts = stains.amounts(tiles) * tiles.new_tensor(gains).view(3, 1, 1)
        views[name] = adapted, stains.coloured(amounts)
    with torch.no_grad():
        bias = tiles.new_tensor(pipeline.bias)
        chances = {
            name: (head(TileBatch.singly(seen)) / pipeline.temperature + bias)
            .softmax(1)
            .cpu()
            .numpy()
            for name, (head, seen) in views.items()
        }
    classes = chances["Adapted" if pipeline.adapter else "Not adapted"].argmax(axis=1)
    heats = {name: grad_cam(head, seen, classes) for name, (head, seen) in views.items()}

    def cell(axes: Axes, name: str, column: int) -> None:
        if name == "Mask":
            if (mask := masks[column]) is not None:
                axes.imshow(mask, cmap="Greys", vmin=-0.15, vmax=1.5)
            return
        axes.imshow(as_pixels(views[name][1] if name in views else tiles)[column])
        said = pipeline.classes[classes[column]]
        if name in views:
            heat = heats[name][column]
            axes.imshow(heat, cmap="viridis", vmin=0, vmax=1, alpha=0.65 * heat)
            axes.set_xlabel(f"{said[:12]} {chances[name][column, classes[column]]:.2f}", size=7)
        else:
            axes.set_title(patients.cohort.label_names[rows[column]][:16] or "No label", size=8)

    drawn = ["Mask"] * any(mask is not None for mask in masks)
    return _grid_png(dict.fromkeys(["Tile", *drawn, *views], len(rows)), cell)


def montage_png(tiles_by_site: Mapping[str, Pixels], labels: Mapping[str, Sequence[str]]) -> bytes:
    def cell(axes: Axes, site: str, column: int) -> None:
        axes.imshow(tiles_by_site[site][column])
        axes.set_xlabel(labels[site][column][:16], size=7)

    return _grid_png({site: len(tiles) for site, tiles in tiles_by_site.items()}, cell)


def stains_png(means_by_site: Mapping[str, Floats], *, federation: Floats) -> bytes:
    """Each site's distribution of its slides' or patches' mean stains."""

    def draw(figure: Figure) -> None:
        places = np.arange(len(means_by_site))
        for column, axes in enumerate(figure.subplots(1, len(stains.NAMES), sharey=True)):
            values = [means[:, column] for means in means_by_site.values()]
            axes.boxplot(
                values,
                positions=places,
                orientation="horizontal",
                whis=(2.5, 97.5),
                showfliers=False,
                widths=0.6,
                medianprops={"color": BLUE, "linewidth": 2},
            )
            axes.axvline(federation[column], color=INK, linestyle=":", linewidth=1)
            axes.set_xlabel(f"{descriptor.NAMES[column].capitalize()} (optical density)", size=8)
        axes.set_yticks(places, [site[:30] for site in means_by_site])
        axes.invert_yaxis()
        figure.suptitle("Quartiles and the middle 95%. Dotted: the mean in training", size=9)

    return to_png(draw, inches=(9, 1.2 + 0.35 * len(means_by_site)), dpi=_DPI)


def as_pixels(tiles: Tensor) -> Pixels:
    return tiles.permute(0, 2, 3, 1).round().to(torch.uint8).cpu().numpy()


def _grid_png(lengths: Mapping[str, int], cell: Callable[[Axes, str, int], None]) -> bytes:
    columns = max(lengths.values())

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(lengths), columns, squeeze=False)
        for (name, length), row in zip(lengths.items(), grid, strict=True):
            for column, axes in enumerate(row):
                axes.set(xticks=[], yticks=[], frame_on=False)
                if column < length:
                    cell(axes, name, column)
            row[0].set_ylabel(name[:30], rotation=0, ha="right", va="center")

    inches = 1.6 + _CELL_INCHES * columns, 0.2 + (_CELL_INCHES + 0.15) * len(lengths)
    return to_png(draw, inches=inches, dpi=_DPI)
