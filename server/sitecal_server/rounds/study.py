"""One study, from its first check to its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from sitecal_server.federation import Federation
from sitecal_server.link.link import Link
from sitecal_server.rounds.schedule import plan
from sitecal_server.rounds.statistics import Statistics, gather_statistics
from sitecal_server.rounds.training import train
from sitecal_shared.arrays import Floats, Singles
from sitecal_shared.conformal.federation import Floors, federation_floors
from sitecal_shared.guard import Evidence
from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.results import Results, SiteSummary, TrainingResults
from sitecal_shared.study import Study
from sitecal_shared.tempering import best_prior, best_temperature

# Told what is happening, and the share of the study that is done.
Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Outcome:
    """All that a coordinator keeps. Summed histograms and tables are not part of it."""

    results: Results
    weights: Singles
    statistics: Statistics
    temperature_losses: Floats
    floors: dict[float, Floors]


def run_study(
    link: Link,
    sites: Sequence[str],
    study: Study,
    *,
    seed: int,
    synthetic: bool = False,
    progress: Progress = lambda doing, done: None,
) -> Outcome:
    progress("Checking each site's cases", 0)
    federation = Federation(link, sites, study, seed=seed)
    progress("Summing statistics", 0.05)
    statistics = gather_statistics(federation)

    training_sites = federation.cohort(Holding.TRAINING)
    schedule = plan(
        study.training,
        patients=statistics.patients,
        sites=len(training_sites),
        width=federation.dimensions.width,
    )
    trained = train(
        federation,
        schedule,
        patients=statistics.patients,
        on_round=lambda number: progress(
            f"Training, round {number} of {schedule.rounds}",
            0.1 + 0.65 * (number - 1) / schedule.rounds,
        ),
    )

    progress("Scaling temperatures", 0.75)
    temperature_losses = _tune(federation, trained.weights, statistics)
    progress("Adapting at each site", 0.8)
    _adapt_and_freeze(federation, statistics)
    progress("Calibrating at each site", 0.9)
    floors = _floors(federation)
    calibrated = federation.tell(steps.Calibrate(floors=floors))

    progress("Evaluating", 0.95)
    held_out = evaluate(federation.sum(steps.EvaluateHeldOut()), study, exact=False)
    test = None
    if federation.cohort(Holding.TEST):
        test = evaluate(federation.sum(steps.EvaluateTest()), study, exact=False)
    results = Results(
        sitecal=version("sitecal"),
        study=study,
        seed=seed,
        synthetic=synthetic,
        exact=False,
        training=TrainingResults(
            sites=training_sites,
            rounds=trained.losses,
            kept_round=trained.kept_round,
            temperature=best_temperature(temperature_losses[best_prior(temperature_losses)]),
            steps=schedule.steps,
            patients_per_step=schedule.patients_per_step,
            learning_rate=schedule.peak_learning_rate,
        ),
        summaries=tuple(
            SiteSummary(name=site, role=joined.role, size=joined.size, **dict(calibrated[site]))
            for site, joined in federation.joined.items()
        ),
        sites=(),
        held_out=held_out,
        test=test,
    )
    return Outcome(results, trained.weights, statistics, temperature_losses, floors)


def _tune(federation: Federation, weights: Singles, statistics: Statistics) -> Floats:
    totals = federation.sum(steps.TemperatureLosses(weights=weights))
    means: Floats = totals["losses"] / max(int(totals["patients"]), 1)
    federation.tell(
        steps.Tune(
            weights=weights,
            temperature_losses=means,
            patients=statistics.patients,
            whitener=statistics.whitener,
        )
    )
    return means


def _adapt_and_freeze(federation: Federation, statistics: Statistics) -> None:
    evidence = Evidence()
    if statistics.style is not None:
        federation.tell(steps.Adapt(**vars(statistics.style)))
        totals = federation.sum(steps.GuardEvidence())
        evidence = Evidence(**{name: total.item() for name, total in totals.items()})
    federation.tell(steps.Freeze(evidence=evidence))


def _floors(federation: Federation) -> dict[float, Floors]:
    histograms = federation.sum(steps.ScoreHistograms())["histograms"]
    sites = len(federation.cohort(Holding.CALIBRATION))
    return {
        alpha: federation_floors(histograms, sites=sites, alpha=alpha)
        for alpha in federation.study.calibration.alphas
    }
