"""One study, from its first check to its results. It resumes from any checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

from sitecal_server.asking import SitesFailed, reading_sum
from sitecal_server.checkpoint import Checkpoint, Checkpoints, InMemory
from sitecal_server.federation import Federation
from sitecal_server.link.link import Link
from sitecal_server.rounds.model import deliver_model
from sitecal_server.rounds.ongoing import Ongoing, Progress
from sitecal_server.rounds.publication import gather_publication
from sitecal_shared.conformal.federation import Floors, federation_floors
from sitecal_shared.errors import SitecalError
from sitecal_shared.guard import Evidence
from sitecal_shared.metrics.evaluation import Evaluation, evaluate
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.results import Results, SiteSummary, TrainingResults
from sitecal_shared.roles import Role
from sitecal_shared.tempering import best_prior, best_temperature

# Told each site's role, once they have checked their cases.
Opened = Callable[[dict[str, Role]], None]

# A site that restarts this often without a round being finished is being killed by the work.
MOST_RESTARTS = 5


@dataclass(frozen=True)
class Outcome:
    """All that a coordinator keeps."""

    results: Results
    checkpoint: Checkpoint
    proposal: Proposal


def run_study(
    link: Link,
    proposal: Proposal,
    *,
    checkpoints: Checkpoints | None = None,
    synthetic: bool = False,
    progress: Progress = lambda doing, done: None,
    opened: Opened = lambda roles: None,
) -> Outcome:
    """If a site restarts, every site makes new masking keys and the study goes on."""
    run = Ongoing(proposal, checkpoints or InMemory(), progress)
    restarts, reached = 0, 0
    while True:
        try:
            return _outcome(run, _frozen(run, link, opened), synthetic=synthetic)
        except SitesFailed as failure:
            faults = set(failure.faults.values())
            restarts = 0 if run.rounds_done > reached else restarts + 1
            reached = max(reached, run.rounds_done)
            if restarts == MOST_RESTARTS or not faults <= {Fault.RESTARTED, Fault.LOST}:
                raise
            if Fault.LOST in faults:
                # One side came back from a backup. Each step is a function of the last, so
                # starting over ends in the same place.
                run.start_over()


def admit_site(
    link: Link, proposal: Proposal, finished: Checkpoint, opened: Opened = lambda roles: None
) -> SiteSummary:
    """Let one site adapt and calibrate a finished study's model. It joins no sum."""
    if not proposal.joining or finished.floors is None:
        raise SitecalError("A site can join only a study that has finished.")
    run = Ongoing(proposal, InMemory(finished))
    (summary,) = _calibrated(run, _frozen(run, link, opened))
    return summary


def freeze_pipelines(link: Link, proposal: Proposal, checkpoints: Checkpoints) -> None:
    """A study, or a site's joining one, as far as calibration, which a validation study repeats
    by itself. The sites start afresh, so the checkpoint must be empty or fully trained."""
    _frozen(Ongoing(proposal, checkpoints), link, lambda roles: None, afresh=True)


def _frozen(run: Ongoing, link: Link, opened: Opened, *, afresh: bool = False) -> Federation:
    run.progress("Checking each site's cases", 0)
    resuming = _is_resuming(run, afresh=afresh)
    federation = Federation(link, run.proposal, resuming=resuming, space=run.known.space)
    opened({site: joined.role for site, joined in federation.joined.items()})
    if federation.study.model.locked:
        federation.tell(steps.Freeze(evidence=Evidence()))
    else:
        deliver_model(run, federation)
    return federation


def _is_resuming(run: Ongoing, *, afresh: bool) -> bool:
    statistics, proposal = run.known.statistics, run.proposal
    if not proposal.trains:
        return run.known.floors is not None and not proposal.joining
    if statistics and proposal.joining:
        return any(site in statistics.sites for site in proposal.sites)
    return statistics is not None and not afresh


def _calibrated(run: Ongoing, federation: Federation) -> tuple[SiteSummary, ...]:
    run.progress("Calibrating at each site", 0.9)
    floors = run.known.floors or _floors(federation)
    run.keep(floors=floors)
    calibrated = federation.tell(steps.Calibrate(floors=floors))
    published = gather_publication(federation)
    return tuple(
        SiteSummary(
            name=site,
            role=joined.role,
            size=joined.size,
            published=published.get(site),
            **dict(calibrated[site]),
        )
        for site, joined in federation.joined.items()
    )


def _outcome(run: Ongoing, federation: Federation, *, synthetic: bool) -> Outcome:
    summaries = _calibrated(run, federation)
    run.progress("Evaluating", 0.95)
    results = Results(
        sitecal=version("sitecal"),
        study=run.proposal.study,
        seed=run.proposal.seed,
        synthetic=synthetic,
        exact=False,
        training=_training_results(run.known) if run.proposal.trains else None,
        model=run.proposal.model,
        elimination=run.known.elimination.results if run.known.elimination else None,
        summaries=summaries,
        sites=(),
        held_out=_evaluation(federation, steps.EvaluateHeldOut()),
        test=_evaluation(federation, steps.EvaluateTest())
        if federation.cohort(Holding.TEST)
        else None,
    )
    return Outcome(results, run.known, run.proposal)


def _floors(federation: Federation) -> dict[float, Floors]:
    histograms = federation.sum(steps.ScoreHistograms())["histograms"]
    sites = len(federation.cohort(Holding.CALIBRATION))
    return {
        alpha: federation_floors(histograms, sites=sites, alpha=alpha)
        for alpha in federation.study.calibration.alphas
    }


def _evaluation(federation: Federation, step: steps.Evaluate) -> Evaluation:
    smallest_cell = max(member.smallest_cell for member in federation.members)
    tables = federation.sum(step)
    with reading_sum(type(step)):
        return evaluate(tables, federation.study, exact=False, smallest_cell=smallest_cell)


def _training_results(known: Checkpoint) -> TrainingResults:
    training, losses = known.training, known.temperature_losses
    assert training and known.statistics and losses is not None
    return TrainingResults(
        sites=known.statistics.sites,
        rounds=training.losses,
        kept_round=training.kept_round,
        temperature=best_temperature(losses[best_prior(losses)]),
        steps=training.schedule.steps,
        patients_per_step=training.schedule.patients_per_step,
        learning_rate=training.schedule.peak_learning_rate,
    )
