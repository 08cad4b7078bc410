"""What decides a slide's features, and what only decides where they are computed."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from sitecal_client.encoders.catalogue import DEFAULT_ENCODER
from sitecal_shared.errors import SitecalError
from sitecal_shared.extraction import ExtractionRecord, FeatureSpace
from sitecal_shared.record import Record

# The number rises with any change to masks, resizing or pooling that moves features.
TOOL = "sitecal-1"
NO_MASK = "none"


class Recipe(Record):
    encoder: str = DEFAULT_ENCODER
    tile_um: float | None = Field(default=None, ge=1, le=100_000)  # the encoder's own if None
    stain: Literal["none", "macenko", "reinhard"] = "none"
    keep_pen: bool = False
    keep_blur: bool = False
    fp8: bool = False
    weights_sha256: str | None = None  # if given, other weights are refused

    @property
    def tissue_mask(self) -> str:
        return "otsu+grey" + "+pen" * (not self.keep_pen) + "+blur" * (not self.keep_blur)

    def record(self, *, pooling: str, width: int, patch: bool) -> ExtractionRecord:
        """A patch is taken whole, and nothing says how large it is."""
        space = FeatureSpace(
            encoder=self.encoder,
            pooling=pooling,
            width=width,
            tile_um=None if patch else self.tile_um,
            stain_normalisation=self.stain,
            weights_sha256=self.weights_sha256,
        )
        return ExtractionRecord(
            space=space,
            tool=TOOL,
            tissue_mask=NO_MASK if patch else self.tissue_mask,
            quantisation="fp8" if self.fp8 else "none",
        )


def recipe_of(record: ExtractionRecord) -> Recipe:
    """The recipe that makes more features like these: those of a release, for instance."""
    space, mask = record.space, record.tissue_mask or ""
    if record.tool != TOOL or space.weights_sha256 is None:
        raise SitecalError(
            f"These features were made by {record.tool or 'another tool'}, so `sitecal embed` "
            "cannot make more like them. Extract new slides with that tool, and give the features."
        )
    return Recipe.model_validate(
        {
            "encoder": space.encoder,
            "tile_um": space.tile_um,
            "stain": space.stain_normalisation,
            "keep_pen": mask != NO_MASK and "+pen" not in mask,
            "keep_blur": mask != NO_MASK and "+blur" not in mask,
            "fp8": record.quantisation == "fp8",
            "weights_sha256": space.weights_sha256,
        }
    )


class Setup(Record):
    """This machine's part."""

    weights: Path | None = None  # a folder, in place of the hub
    trust_publisher_code: bool = False
    devices: tuple[str, ...] = ()  # every GPU if empty, or else the CPU
    batch: int | None = Field(default=None, ge=1, le=8192)
    threads: int | None = Field(default=None, ge=1, le=1024)  # that read, for each device
    compile: bool | None = None  # if the job is long enough, when None
    # For slides that record no believable microns per pixel. It never overrides one that does.
    mpp: float | None = Field(default=None, ge=0.02, le=50)
