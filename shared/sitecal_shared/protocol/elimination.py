"""The steps that fit a filter for ambiguous tiles, choose its share, and freeze it."""

from typing import Annotated, ClassVar

from pydantic import Field

from sitecal_shared.elimination import CUTOFFS, largest_shape
from sitecal_shared.protocol.fixed_point import Layout, Number, Part
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.step import Array, Dimensions, Shapes, Stage, Step, SumStep
from sitecal_shared.protocol.steps import COUNT, Notice
from sitecal_shared.settings.elimination import SHARES, EliminationSettings
from sitecal_shared.tempering import TEMPERATURES

# How much a filter drops: a cut-off, each slide's share, or the number of leading clusters.
Level = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class JudgeTiles(Notice):
    """For a tile model: the weights whose latent vectors a filter reads."""

    name, stage = "tile-judge", Stage.TRAIN
    weights: Array

    def shapes(self, dimensions: Dimensions) -> Shapes:
        return {"weights": (dimensions.weights,)}


class FilterStep(Step):
    # Fitting lies between two trainings, so it shares their stage.
    stage = Stage.TRAIN
    methods: ClassVar[tuple[str, ...]] = ("proxy", "clusters")
    parameters: Array  # the proxy's weights, or the clusters' centres

    @classmethod
    def belongs_to(cls, settings: EliminationSettings) -> bool:
        return settings.method in cls.methods

    def shapes(self, dimensions: Dimensions) -> Shapes:
        shape = largest_shape(
            dimensions.study.elimination, dimensions.tile_width, dimensions.classes
        )
        if len(shape) == 2 and self.parameters.ndim == 2:
            shape = (min(max(len(self.parameters), 1), shape[0]), shape[1])
        return {"parameters": shape}


class FittingStep(FilterStep, SumStep):
    """Steps of one round see the same draw of tiles. One more round follows the fitting."""

    needs = Holding.TRAINING
    round: int = Field(ge=1)


class ProxyGradient(FittingStep):
    name, methods = "tile-proxy", ("proxy",)
    discloses = (
        "In each round of fitting a tile classifier, its gradient on a sample of training "
        "patients' tiles, for classes of 11 or more in all."
    )

    def layout(self, dimensions: Dimensions) -> Layout:
        return {"gradient": Part(self.parameters.shape)}


class Ambiguities(FittingStep):
    name, methods = "tile-ambiguity", ("proxy",)
    discloses = "A sample of training patients' tiles, counted by band of ambiguity."

    @classmethod
    def belongs_to(cls, settings: EliminationSettings) -> bool:
        return super().belongs_to(settings) and settings.rule == "cutoff"

    def layout(self, dimensions: Dimensions) -> Layout:
        return {"histogram": Part((len(CUTOFFS) + 1,))}


class ClusterCounts(FittingStep):
    name, methods = "cluster-counts", ("clusters",)
    discloses = (
        "In each round of clustering tiles, which clusters have tiles of this site, and its "
        "training patients counted by class and cluster."
    )

    def layout(self, dimensions: Dimensions) -> Layout:
        clusters = len(self.parameters)
        return {
            "patients": Part((dimensions.classes, clusters), Number.COUNT),
            "sites": Part((clusters,), Number.COUNT),
        }


class ClusterSums(FittingStep):
    name, methods = "cluster-sums", ("clusters",)
    discloses = (
        "In each round of clustering tiles, a randomly weighted sample of training patients' "
        "tiles and their squared lengths, summed by cluster, for clusters of 11 patients or more "
        "in all."
    )

    def layout(self, dimensions: Dimensions) -> Layout:
        each = Part((len(self.parameters),))
        return {"sums": Part(self.parameters.shape), "squares": each, "weights": each}


class ClusterTable(FittingStep):
    name, methods = "cluster-table", ("clusters",)
    discloses = (
        "The share of each class's training tiles in each cluster, where 11 patients or more in "
        "all are behind it."
    )
    kinds: ClassVar = {"cells": "b"}
    cells: Array  # classes × clusters: which may be summed

    def shapes(self, dimensions: Dimensions) -> Shapes:
        shapes = super().shapes(dimensions)
        return shapes | {"cells": (dimensions.classes, shapes["parameters"][0])}

    def layout(self, dimensions: Dimensions) -> Layout:
        return {"table": Part(self.cells.shape)}


class FilterLosses(FilterStep, SumStep):
    name, needs = "tile-losses", Holding.TUNING
    discloses = (
        "The number of tuning patients, their summed loss with each share of ambiguous tiles "
        "dropped, and the share of their tiles that went."
    )
    weights: Array
    levels: tuple[Level | None, ...] = Field(min_length=1, max_length=len(SHARES))

    def shapes(self, dimensions: Dimensions) -> Shapes:
        return super().shapes(dimensions) | {"weights": (dimensions.weights,)}

    def layout(self, dimensions: Dimensions) -> Layout:
        return {
            "losses": Part((len(self.levels), len(TEMPERATURES))),
            "weight": Part(),
            "dropped": Part((len(self.levels),)),
            "patients": COUNT,
        }


class Eliminate(FilterStep, Notice):
    name = "eliminate"
    level: Level
