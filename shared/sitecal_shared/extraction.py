"""How a cohort's embeddings were made."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from sitecal_shared.limits import MAX_WIDTH
from sitecal_shared.record import Record

# Narrow on purpose: a feature space leaves the site, so it must have no room for a path.
Token = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_.+-]{0,63}$")]


class FeatureSpace(Record):
    """What sites must share to train one model. None means that nobody recorded it."""

    encoder: Token | None = None
    pooling: Token | None = None
    width: int = Field(ge=1, le=MAX_WIDTH)
    tile_um: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    stain_normalisation: Token | None = None
    weights_sha256: Token | None = None

    def differences(self, other: "FeatureSpace") -> list[str]:
        """Each part that both recorded, and differently, in words."""
        pairs = ((name, mine, getattr(other, name)) for name, mine in self)
        return [
            f"{name} {mine} against {theirs}"
            for name, mine, theirs in pairs
            if None not in (mine, theirs) and mine != theirs
        ]


class ExtractionRecord(Record):
    """Stays at the site. A change in any part needs recalibration."""

    space: FeatureSpace
    tool: str | None = None
    tissue_mask: str | None = None
    quantisation: str | None = None
    # Seen in the features, not declared. Files of one tile each could be either.
    bags: Literal["tiles", "one vector for each slide"] | None = None
