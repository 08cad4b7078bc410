"""The steps by which a federation learns of its embeddings before it trains."""

from typing import ClassVar

from pydantic import Field

from sitecal_shared.conformal.mahalanobis import MOST_DIMENSIONS, projected_width
from sitecal_shared.limits import MAX_CLASSES, MAX_SITES
from sitecal_shared.protocol.fixed_point import MOST_PATIENTS, Layout, Number, Part
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.step import Array, Dimensions, Shapes, Stage, SumStep
from sitecal_shared.protocol.steps import COUNT, Notice
from sitecal_shared.style import MOST_STYLES, sketch_width


class Counts(SumStep):
    name, stage, needs = "counts", Stage.STATISTICS, Holding.TRAINING
    discloses = "Training patients counted by class, and whether they differ from a past study's."

    def layout(self, dimensions: Dimensions) -> Layout:
        by_class = Part((dimensions.classes,), Number.COUNT)
        return {"counts": by_class, "changed_sites": COUNT, "salts": by_class}


class Moments(SumStep):
    name, stage, needs = "moments", Stage.STATISTICS, Holding.TRAINING
    discloses = (
        "Training patients' embeddings' sums and squares, their weight in each class, and whether "
        "this site has enough of them for a mean of its own."
    )
    kinds: ClassVar = {"counts": "i", "salts": "i"}
    left_out: tuple[int, ...] = Field(default=(), max_length=MAX_CLASSES)  # rare classes
    # The totals of `Counts`, if patients are to be reweighted in this and the later sums.
    counts: Array | None = None
    salts: Array | None = None

    def shapes(self, dimensions: Dimensions) -> Shapes:
        return {"counts": (dimensions.classes,), "salts": (dimensions.classes,)}

    def is_possible(self, dimensions: Dimensions) -> bool:
        return (self.counts is None) == (self.salts is None)

    def layout(self, dimensions: Dimensions) -> Layout:
        moment = Part((dimensions.width,), Number.WIDE)
        return {
            "sums": moment,
            "squares": moment,
            "weights": Part((dimensions.classes,)),
            "large_sites": COUNT,
            "at_small_sites": COUNT,
        }


class Standardise(Notice):
    name, stage = "standardise", Stage.STATISTICS
    kinds: ClassVar = {"counts": "i"}
    mean: Array
    scale: Array
    counts: Array

    def shapes(self, dimensions: Dimensions) -> Shapes:
        width = (dimensions.width,)
        return {"mean": width, "scale": width, "counts": (dimensions.classes,)}

    def is_possible(self, dimensions: Dimensions) -> bool:
        counted = self.counts.min() >= 0 and 0 < self.counts.sum() <= MOST_PATIENTS
        return bool(counted and self.scale.min() > 0)


class Scatter(SumStep):
    name, stage, needs = "scatter", Stage.STATISTICS, Holding.TRAINING
    discloses = (
        "For the domain check, how much training patients' embeddings vary, in a summary of at "
        "most 64 dimensions."
    )
    patients: int = Field(ge=1)

    def layout(self, dimensions: Dimensions) -> Layout:
        side = projected_width(dimensions.width, self.patients)
        return {"scatter": Part((side, side))}


class StyleStep(SumStep):
    stage = Stage.STATISTICS
    class_means: Array | None  # the last estimate

    def shapes(self, dimensions: Dimensions) -> Shapes:
        return {"class_means": (dimensions.classes, dimensions.width)}


class ClassSums(StyleStep):
    name, needs = "class-sums", Holding.TRAINING
    discloses = (
        "Training patients' embeddings, summed by class, for classes of 11 or more in all. If any "
        "site's differ from a past study's, with secret weights, and for classes of 22 or more."
    )

    def layout(self, dimensions: Dimensions) -> Layout:
        return {"sums": Part((dimensions.classes, dimensions.width))}


class Residuals(StyleStep):
    name, needs = "residuals", Holding.TRAINING
    discloses = (
        "How much training patients' embeddings vary within a class: in all, along the class "
        "means, and in the domain check's summary."
    )
    probes: int = Field(ge=1)
    by_site: bool  # whether each site takes off its own offset

    def layout(self, dimensions: Dimensions) -> Layout:
        probes = min(self.probes, dimensions.classes + MOST_DIMENSIONS)
        return {
            "scatter": Part((probes, probes), Number.WIDE),
            "squares": Part(number=Number.WIDE),
        }


class Offsets(StyleStep):
    name, needs = "offsets", Holding.STYLE
    discloses = (
        "How this site's mean embedding differs from the federation's. With only three sites, "
        "the sum says much about each site's mean."
    )
    sites: int = Field(ge=2, le=MAX_SITES)

    def layout(self, dimensions: Dimensions) -> Layout:
        width = dimensions.width
        return {
            "offset": Part((width,), Number.WIDE),
            "sketch": Part((width, sketch_width(width, self.sites)), Number.WIDE),
        }


class ShareStyle(Notice):
    """The fields of a `StyleSpace`."""

    name, stage = "style", Stage.STATISTICS
    kinds: ClassVar = {"classes": "i"}
    classes: Array
    class_means: Array
    axes: Array
    spread: Array
    directions: Array
    variances: Array

    def shapes(self, dimensions: Dimensions) -> Shapes:
        width, classes = dimensions.width, min(self.classes.size, dimensions.classes)
        styles = min(self.variances.size, MOST_STYLES)
        return {
            "classes": (classes,),
            "class_means": (classes, width),
            "axes": (width, min(self.axes.size // width, classes)),
            "spread": (1,),
            "directions": (width, styles),
            "variances": (styles,),
        }

    def is_possible(self, dimensions: Dimensions) -> bool:
        known = set(self.classes.tolist()) & set(range(dimensions.classes))
        return 2 <= len(known) == len(self.classes) and min([*self.spread, *self.variances]) >= 0
