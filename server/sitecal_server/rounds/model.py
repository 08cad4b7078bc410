"""Making a study's model, and bringing it to the sites as far as their frozen pipelines."""

from sitecal_server.asking import reading_sum
from sitecal_server.checkpoint import Statistics, Training
from sitecal_server.federation import Federation
from sitecal_server.rounds.elimination import advance_elimination
from sitecal_server.rounds.ongoing import Ongoing
from sitecal_server.rounds.schedule import plan
from sitecal_server.rounds.statistics import gather_statistics
from sitecal_server.rounds.swag import deviations
from sitecal_server.rounds.training import advance
from sitecal_shared.guard import Evidence
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.statistics import ShareStyle, Standardise
from sitecal_shared.tempering import federation_means


def deliver_model(run: Ongoing, federation: Federation) -> None:
    """Whatever the checkpoint lacks of it is trained on the way."""
    run.progress("Summing statistics", 0.05)
    statistics = _statistics(run, federation)
    if statistics.style is not None:
        federation.tell(ShareStyle(**dict(statistics.style)))
    if federation.study.elimination.method != "none":
        _eliminate(run, federation, statistics)
    training = _train(run, federation, statistics)
    run.progress("Scaling temperatures", 0.75)
    _tune(run, federation, statistics, training)
    run.progress("Adapting at each site", 0.8)
    _adapt_and_freeze(run, federation, statistics)


def _statistics(run: Ongoing, federation: Federation) -> Statistics:
    if known := run.known.statistics:
        federation.tell(Standardise(mean=known.mean, scale=known.scale, counts=known.counts))
        return known
    statistics = gather_statistics(federation)
    run.keep(space=federation.space, statistics=statistics)
    return statistics


def _train(run: Ongoing, federation: Federation, statistics: Statistics) -> Training:
    training = run.known.training or Training(
        schedule=plan(
            federation.study.training,
            patients=statistics.patients,
            sites=len(statistics.sites),
            width=federation.dimensions.width,
            head=federation.study.model.head,
        )
    )
    rounds = training.schedule.rounds
    while not training.finished:
        federation.require_training_sites()
        number = min(training.rounds_done + 1, rounds)
        done = 0.1 + 0.65 * training.rounds_done / rounds
        run.progress(f"Training, round {number} of {rounds}", done)
        training = advance(federation, training)
        run.keep(training=training)
    return training


def _eliminate(run: Ongoing, federation: Federation, statistics: Statistics) -> None:
    """It judges a trained head. A filter that calls for training again forgets that head."""
    known = run.known.elimination
    while known is None or known.results is None:
        training = _train(run, federation, statistics)
        assert training.kept_weights is not None
        federation.require_training_sites()
        run.progress("Finding ambiguous tiles", 0.75)
        known = advance_elimination(federation, known, statistics.counts, training.kept_weights)
        run.keep(elimination=known, training=None if known.retrains else training)
    known.tell(federation)


def _tune(run: Ongoing, federation: Federation, statistics: Statistics, training: Training) -> None:
    weights, means = training.kept_weights, run.known.temperature_losses
    assert weights is not None
    spread = deviations(training)
    if means is None:
        totals = federation.sum(steps.TemperatureLosses(weights=weights, deviations=spread))
        means = federation_means(totals["losses"], int(totals["patients"]))
        run.keep(temperature_losses=means)
    federation.tell(
        steps.Tune(
            weights=weights,
            deviations=spread,
            temperature_losses=means,
            patients=statistics.patients,
            whitener=statistics.whitener,
        )
    )


def _adapt_and_freeze(run: Ongoing, federation: Federation, statistics: Statistics) -> None:
    evidence = run.known.evidence
    study = federation.study
    possible = statistics.style is not None or study.model.backbone is not None
    if possible:
        federation.tell(steps.Adapt())
    if evidence is None:
        adapts = possible and study.adaptation.method != "none"
        totals = federation.sum(steps.GuardEvidence()) if adapts else {}
        with reading_sum(steps.GuardEvidence):
            evidence = Evidence(**{name: total.item() for name, total in totals.items()})
        run.keep(evidence=evidence)
    federation.tell(steps.Freeze(evidence=evidence))
