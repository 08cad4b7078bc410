"""One study, from its first check to its results. It resumes from any checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

from sitecal_server.asking import SitesFailed
from sitecal_server.checkpoint import Checkpoint, Checkpoints, InMemory, Statistics, Training
from sitecal_server.federation import Federation
from sitecal_server.link.direct import DirectLink
from sitecal_server.link.link import Link
from sitecal_server.rounds.elimination import advance_elimination
from sitecal_server.rounds.publication import gather_publication
from sitecal_server.rounds.rehearsal import Rehearsal
from sitecal_server.rounds.schedule import plan
from sitecal_server.rounds.statistics import gather_statistics
from sitecal_server.rounds.swag import deviations
from sitecal_server.rounds.training import advance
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

# Told what is happening, and the share of the study that is done. It may raise to stop the study.
Progress = Callable[[str, float], None]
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
    run = _Run(link, proposal, checkpoints or InMemory(), progress, opened)
    restarts, reached = 0, 0
    while True:
        try:
            return run.outcome(synthetic=synthetic)
        except SitesFailed as failure:
            faults = set(failure.faults.values())
            restarts = 0 if run.rounds_done > reached else restarts + 1
            reached = max(reached, run.rounds_done)
            if restarts == MOST_RESTARTS or not faults <= {Fault.RESTARTED, Fault.LOST}:
                raise
            if Fault.LOST in faults:
                # One side came back from a backup. Each step is a function of the last, so
                # starting over ends in the same place.
                run.forget()


def admit_site(
    link: Link, proposal: Proposal, finished: Checkpoint, opened: Opened = lambda roles: None
) -> SiteSummary:
    """Let one site adapt and calibrate a finished study's model. It joins no sum."""
    if not proposal.joining or finished.floors is None:
        raise SitecalError("A site can join only a study that has finished.")
    checkpoints = InMemory()
    checkpoints.save(finished)
    _, (summary,) = _Run(link, proposal, checkpoints, opened=opened).calibrated()
    return summary


def freeze_pipelines(link: Link, proposal: Proposal, checkpoints: Checkpoints) -> None:
    """A study, or a site's joining one, as far as calibration, which a validation study repeats
    by itself. The sites start afresh, so the checkpoint must be empty or fully trained."""
    run = _Run(link, proposal, checkpoints)
    run.frozen(afresh=True)


def model_sha256(proposal: Proposal, finished: Checkpoint) -> str:
    """Of all that a site is sent of a finished model. Raises ValueError if it is unfinished."""
    checkpoints, rehearsal = InMemory(), Rehearsal(proposal.study, proposal.seed)
    checkpoints.save(finished.model_copy(update={"work": proposal.work}))
    run = _Run(DirectLink({}), proposal, checkpoints)
    run.deliver_model(rehearsal)
    return rehearsal.hash.sha256


class _Run:
    """A sum that the checkpoint holds is never asked for again. Sites are told the rest anew."""

    def __init__(
        self,
        link: Link,
        proposal: Proposal,
        checkpoints: Checkpoints,
        progress: Progress = lambda doing, done: None,
        opened: Opened = lambda roles: None,
    ) -> None:
        self._link, self._proposal = link, proposal
        self._checkpoints, self._progress, self._opened = checkpoints, progress, opened
        self._known = checkpoints.load() or Checkpoint(work=proposal.work)
        if self._known.work != proposal.work:
            raise SitecalError(
                "This checkpoint was made with other settings or another seed, and is kept as it "
                "is. Resume with the study that made it, or submit a new one."
            )

    @property
    def rounds_done(self) -> int:
        training, elimination = self._known.training, self._known.elimination
        first = self._proposal.study.training.rounds if elimination and elimination.retrains else 0
        return first + sum(part.rounds_done for part in (training, elimination) if part)

    def forget(self) -> None:
        if self._proposal.trains:
            self._known = Checkpoint(work=self._proposal.work)
        else:
            self._known = self._known.model_copy(update={"floors": None})

    def outcome(self, *, synthetic: bool) -> Outcome:
        federation, summaries = self.calibrated()
        self._progress("Evaluating", 0.95)
        results = Results(
            sitecal=version("sitecal"),
            study=self._proposal.study,
            seed=self._proposal.seed,
            synthetic=synthetic,
            exact=False,
            training=_training_results(self._known) if self._proposal.trains else None,
            model=self._proposal.model,
            elimination=self._known.elimination.results if self._known.elimination else None,
            summaries=summaries,
            sites=(),
            held_out=_evaluation(federation, steps.EvaluateHeldOut()),
            test=_evaluation(federation, steps.EvaluateTest())
            if federation.cohort(Holding.TEST)
            else None,
        )
        return Outcome(results, self._known, self._proposal)

    def frozen(self, *, afresh: bool = False) -> Federation:
        self._progress("Checking each site's cases", 0)
        federation = self._open(afresh)
        self._opened({site: joined.role for site, joined in federation.joined.items()})
        if federation.study.model.locked:
            federation.tell(steps.Freeze(evidence=Evidence()))
        else:
            self.deliver_model(federation)
        return federation

    def deliver_model(self, federation: Federation) -> None:
        """Whatever the checkpoint lacks of it is trained on the way."""
        self._progress("Summing statistics", 0.05)
        statistics = self._statistics(federation)
        if statistics.style is not None:
            federation.tell(steps.ShareStyle(**dict(statistics.style)))
        if federation.study.elimination.method != "none":
            self._eliminate(federation, statistics)
        training = self._train(federation, statistics)
        self._progress("Scaling temperatures", 0.75)
        self._tune(federation, statistics, training)
        self._progress("Adapting at each site", 0.8)
        self._adapt_and_freeze(federation, statistics)

    def calibrated(self) -> tuple[Federation, tuple[SiteSummary, ...]]:
        federation = self.frozen()
        self._progress("Calibrating at each site", 0.9)
        floors = self._known.floors or _floors(federation)
        self._keep(floors=floors)
        calibrated = federation.tell(steps.Calibrate(floors=floors))
        published = gather_publication(federation)
        return federation, tuple(
            SiteSummary(
                name=site,
                role=joined.role,
                size=joined.size,
                published=published.get(site),
                **dict(calibrated[site]),
            )
            for site, joined in federation.joined.items()
        )

    def _keep(self, **found: object) -> None:
        self._known = self._known.model_copy(update=found)
        self._checkpoints.save(self._known)

    def _open(self, afresh: bool) -> Federation:
        statistics, proposal = self._known.statistics, self._proposal
        resuming = statistics is not None and not afresh
        if not proposal.trains:
            resuming = self._known.floors is not None and not proposal.joining
        elif statistics and proposal.joining:
            resuming = any(site in statistics.sites for site in proposal.sites)
        return Federation(self._link, proposal, resuming=resuming, space=self._known.space)

    def _statistics(self, federation: Federation) -> Statistics:
        if known := self._known.statistics:
            federation.tell(
                steps.Standardise(mean=known.mean, scale=known.scale, counts=known.counts)
            )
            return known
        statistics = gather_statistics(federation)
        self._keep(space=federation.space, statistics=statistics)
        return statistics

    def _train(self, federation: Federation, statistics: Statistics) -> Training:
        training = self._known.training or Training(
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
            self._progress(f"Training, round {number} of {rounds}", done)
            training = advance(federation, training)
            self._keep(training=training)
        return training

    def _eliminate(self, federation: Federation, statistics: Statistics) -> None:
        """It judges a trained head. A filter that calls for training again forgets that head."""
        known = self._known.elimination
        while known is None or known.results is None:
            training = self._train(federation, statistics)
            assert training.kept_weights is not None
            federation.require_training_sites()
            self._progress("Finding ambiguous tiles", 0.75)
            known = advance_elimination(federation, known, statistics.counts, training.kept_weights)
            self._keep(elimination=known, training=None if known.retrains else training)
        known.tell(federation)

    def _tune(self, federation: Federation, statistics: Statistics, training: Training) -> None:
        weights, means = training.kept_weights, self._known.temperature_losses
        assert weights is not None
        spread = deviations(training)
        if means is None:
            totals = federation.sum(steps.TemperatureLosses(weights=weights, deviations=spread))
            means = totals["losses"] / max(int(totals["patients"]), 1)
            self._keep(temperature_losses=means)
        federation.tell(
            steps.Tune(
                weights=weights,
                deviations=spread,
                temperature_losses=means,
                patients=statistics.patients,
                whitener=statistics.whitener,
            )
        )

    def _adapt_and_freeze(self, federation: Federation, statistics: Statistics) -> None:
        evidence = self._known.evidence
        study = federation.study
        possible = statistics.style is not None or study.model.backbone is not None
        if possible:
            federation.tell(steps.Adapt())
        if evidence is None:
            adapts = possible and study.adaptation.method != "none"
            totals = federation.sum(steps.GuardEvidence()) if adapts else {}
            evidence = Evidence(**{name: total.item() for name, total in totals.items()})
            self._keep(evidence=evidence)
        federation.tell(steps.Freeze(evidence=evidence))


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
