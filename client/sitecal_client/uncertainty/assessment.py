"""All that a head says of some patients, from one reading of their tiles."""

from collections.abc import Collection
from dataclasses import dataclass

from sitecal_client.models.head import Head
from sitecal_client.training.task import Adapter, Task
from sitecal_client.uncertainty.decomposition import Uncertain, uncertain
from sitecal_client.uncertainty.domain import TileScores
from sitecal_shared.arrays import Floats, Ints


@dataclass(frozen=True)
class Assessment(Uncertain):
    ood: dict[str, Floats]  # by the score's name


def assess(
    task: Task,
    head: Head,
    patients: Ints,
    *,
    adapter: Adapter | None,
    temperature: float,
    bias: Floats,
    scores: Collection[str],
) -> Assessment:
    """Tiles are judged one by one only if `scores` has "probability" or "uncertainty"."""
    tiles = TileScores(head.output, temperature, bias, surest=head.architecture[0].surest_tiles)
    ways = {"probability": tiles.by_probability, "uncertainty": tiles.by_uncertainty}
    wanted = [name for name in ways if name in scores]
    slides = task.score(head, patients, adapter=adapter, on_tiles=tiles if wanted else None)
    ood = {name: ways[name](slides.patient) for name in wanted}
    return Assessment(**vars(uncertain(slides, temperature, bias)), ood=ood)
