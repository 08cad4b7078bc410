"""Fitting a filter for ambiguous tiles, and choosing on tuning patients how much it drops."""

import numpy as np

from sitecal_server.federation import Federation
from sitecal_server.rounds.tile_clusters import first_centres, next_centres, ranked_centres
from sitecal_server.rounds.tile_proxy import first_weights, next_weights, proxy_levels
from sitecal_shared.arrays import Ints, Singles
from sitecal_shared.elimination import EliminationResults, Trial, balancing_weights
from sitecal_shared.protocol.elimination import Eliminate, FilterLosses, JudgeTiles
from sitecal_shared.record import Record
from sitecal_shared.storage.arrays import StoredArray

# Mean losses this close are a tie.
TIE = 1e-4


class Elimination(Record):
    """The filter after `rounds_done` rounds. It is frozen once it has `results`."""

    rounds_done: int = 0
    parameters: StoredArray
    moments: StoredArray | None = None  # Adam's, for the proxy
    levels: tuple[float | None, ...] = ()  # for each share that is tried
    level: float | None = None  # the chosen one; None drops nothing
    results: EliminationResults | None = None
    judge: StoredArray | None = None  # a tile model's weights before it was trained again

    @property
    def retrains(self) -> bool:
        return self.results is not None and self.results.retrained

    def tell(self, federation: Federation) -> None:
        if self.judge is not None:
            federation.tell(JudgeTiles(weights=self.judge))
        if self.level is not None:
            federation.tell(Eliminate(parameters=self.parameters, level=self.level))


def advance_elimination(
    federation: Federation, known: Elimination | None, counts: Ints, weights: Singles
) -> Elimination:
    """The next thing to put in a checkpoint. `weights` are the head's, trained on every tile."""
    if known is None:
        return _start(federation, counts)
    if federation.study.model.backbone:
        federation.tell(JudgeTiles(weights=weights))
    settings, number = federation.study.elimination, known.rounds_done + 1
    parameters, moments = known.parameters, None
    levels: tuple[float | None, ...] = ()
    if known.levels:
        return _choose(federation, known, weights)
    if number <= settings.fitting_rounds and settings.method == "proxy":
        parameters, moments = next_weights(federation, parameters, known.moments, number)
    elif number <= settings.fitting_rounds:
        parameters = next_centres(federation, parameters, number)
    elif settings.method == "proxy":
        levels = proxy_levels(federation, parameters)
    else:
        parameters, levels = ranked_centres(federation, parameters)
    return Elimination(rounds_done=number, parameters=parameters, moments=moments, levels=levels)


def _start(federation: Federation, counts: Ints) -> Elimination:
    first = first_weights if federation.study.elimination.method == "proxy" else first_centres
    unfitted = EliminationResults(share=0, dropped=0, fitted=False)
    enough = np.count_nonzero(balancing_weights(counts)) >= 2
    return Elimination(parameters=first(federation), results=None if enough else unfitted)


def _choose(federation: Federation, known: Elimination, weights: Singles) -> Elimination:
    """Each share is judged at its best temperature, since that is fitted afterwards."""
    settings = federation.study.elimination
    step = FilterLosses(parameters=known.parameters, weights=weights, levels=known.levels)
    totals, trials = federation.sum(step), []
    if totals["weight"]:
        losses = totals["losses"].min(axis=1) / totals["weight"]
        dropped = totals["dropped"] / totals["patients"]
        trials = [
            Trial(share=share, dropped=went, tuning_loss=loss)
            for share, went, loss in zip(settings.shares, dropped, losses, strict=True)
        ]
    chosen = least_of_the_best(trials) if settings.share is None else -1
    level = known.levels[chosen]
    results = EliminationResults(
        share=0 if level is None else settings.shares[chosen],
        dropped=trials[chosen].dropped if trials else None,
        trials=tuple(trials),
        retrained=level is not None and settings.method == "clusters",
    )
    judge = weights if federation.study.model.backbone and level is not None else None
    return known.model_copy(update={"level": level, "results": results, "judge": judge})


def least_of_the_best(trials: list[Trial]) -> int:
    """The first whose loss ties with the lowest, or the first share if none was tried."""
    lowest = min((trial.tuning_loss for trial in trials), default=0)
    return next((i for i, trial in enumerate(trials) if trial.tuning_loss <= lowest + TIE), 0)
