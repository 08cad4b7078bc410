"""The items of a study's publication table, each of which a site shows or withholds."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from sitecal_shared.protocol.membership import Holding
from sitecal_shared.publication.table import Flow
from sitecal_shared.settings.publication import Part, PublicationSettings
from sitecal_shared.study import Study

OUT_OF_DOMAIN = "Out of domain"
METRICS: Literal["metrics"] = "metrics"

# The masked sums that count each kind of patient, and from which a site's count could be found.
_SUMMED_OVER = {
    Flow.TRAINED: (Holding.TRAINING,),
    Flow.TUNED: (Holding.TUNING, Holding.GUARD),
    Flow.CALIBRATED: (Holding.HELD_OUT, Holding.CALIBRATION),
    Flow.TESTED: (Holding.TEST,),
}


class Cut(NamedTuple):
    """That a cell of a block ends after `stop` levels. The last cut stands for the whole block."""

    block: int
    stop: int


Item = Flow | Cut | Literal["metrics"]


@dataclass(frozen=True)
class Block:
    """One way to divide the evaluated patients."""

    group: str | None  # None: by class
    levels: tuple[str, ...]
    # The last level says that something is unknown, so a zero there describes no patient.
    ends_in_rest: bool

    @property
    def part(self) -> Part:
        return "groups" if self.group else "classes"


@dataclass(frozen=True)
class Layout:
    settings: PublicationSettings
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, study: Study) -> "Layout":
        settings = study.publication
        assert settings
        rest = (OUT_OF_DOMAIN,) if study.out_of_domain else ()
        by_class = [Block(None, (*study.classes, *rest), bool(rest))] if settings.classes else []
        by_group = (Block(group, study.levels(group), True) for group in settings.groups)
        return cls(settings, (*by_class, *by_group))

    @property
    def evaluated(self) -> Flow:
        """The patients behind every characteristic and metric."""
        return Flow.TESTED if self.settings.population == "test" else Flow.CALIBRATED

    @property
    def population(self) -> Holding:
        return _SUMMED_OVER[self.evaluated][0]

    @property
    def flow(self) -> tuple[Flow, ...]:
        """A block's cells add up to the number evaluated, so any block publishes that."""
        if self.settings.flow:
            return tuple(Flow)
        return (self.evaluated,) if self.blocks else ()

    @property
    def items(self) -> tuple[Item, ...]:
        cuts = (
            Cut(number, stop)
            for number, block in enumerate(self.blocks)
            for stop in range(1, len(block.levels) + 1)
        )
        return (*self.flow, *cuts, METRICS)

    def summed_over(self, item: Item) -> tuple[Holding, ...]:
        return _SUMMED_OVER.get(item if isinstance(item, Flow) else self.evaluated, ())

    def standing(self, items: set[Item]) -> set[Item]:
        """Those of `items` that would not give away one that is missing."""

        def stands(cut: Cut) -> bool:
            whole = Cut(cut.block, len(self.blocks[cut.block].levels))
            return self.evaluated in items and whole in items

        return {item for item in items if not isinstance(item, Cut) or stands(item)}
