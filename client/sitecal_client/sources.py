"""Where patients' scores come from. A study's calibration knows nothing of the difference."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from sitecal_client.bags.store import BagStore
from sitecal_shared.arrays import Floats
from sitecal_shared.extraction import ExtractionRecord, FeatureSpace

if TYPE_CHECKING:
    from sitecal_client.pixels.store import ImageStore

Store: TypeAlias = "BagStore | ImageStore"

WITH_SCORE, WITHOUT_SCORE = "probabilities and a domain score", "probabilities"


@dataclass(frozen=True)
class Bags:
    """Embeddings, for a model that sitecal runs."""

    store: BagStore
    rows: tuple[tuple[int, ...], ...]  # each patient's rows of the store

    @property
    def record(self) -> ExtractionRecord:
        return self.store.record

    def summary(self) -> bytes:
        """Changes when the data do."""
        return self.store.means.tobytes()


@dataclass(frozen=True)
class Images:
    """Pixels, for a model that has a backbone."""

    store: "ImageStore"
    rows: tuple[tuple[int, ...], ...]  # each patient's slides in the store

    @property
    def record(self) -> ExtractionRecord:
        return self.store.record

    def summary(self) -> bytes:
        return self.store.checksum.to_bytes(4)


class Regions(Images):
    """Images with their masks, for a model that draws masks."""


@dataclass(frozen=True)
class Supplied:
    """The answers of a model that another tool ran, by patient."""

    probabilities: Floats
    ood: Floats | None

    @property
    def record(self) -> ExtractionRecord:
        space = FeatureSpace(width=self.probabilities.shape[1])
        return ExtractionRecord(space=space, tool=WITHOUT_SCORE if self.ood is None else WITH_SCORE)

    def summary(self) -> bytes:
        return self.probabilities.tobytes() + (b"" if self.ood is None else self.ood.tobytes())


Source = Bags | Images | Supplied
