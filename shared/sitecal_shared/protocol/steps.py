"""The steps of a study, in order. Statistics, elimination and publication have their own files."""

from typing import ClassVar

from pydantic import Field

from sitecal_shared.conformal.federation import Floors
from sitecal_shared.conformal.grid import BINS
from sitecal_shared.conformal.mahalanobis import projected_width
from sitecal_shared.guard import Evidence
from sitecal_shared.limits import MAX_SITES
from sitecal_shared.metrics.tables import table_shapes
from sitecal_shared.protocol.fixed_point import Layout, Number, Part
from sitecal_shared.protocol.membership import Holding, SignedMember
from sitecal_shared.protocol.pinned import StudyId
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.statuses import Answer, Calibrated, Done, Drift, Joined
from sitecal_shared.protocol.step import Array, Dimensions, Shapes, Stage, SumStep, TellStep
from sitecal_shared.tempering import GRID

COUNT = Part(number=Number.COUNT)
# Of a training step's patients. Adam's step shrinks as its gradients get noisier, so a small site
# would lag behind the rest.
SMALLEST_SHARE = 1 / 8


class Notice(TellStep[Done]):
    status = Done
    discloses = "That a step of the study was done here, and nothing else."


class Offer(TellStep[Answer]):
    name, stage, status = "offer", Stage.CHECK, Answer
    discloses = "Whether this site has approved the study, and its version of sitecal."
    proposal: Proposal
    withdrawn: bool = False  # cancelled, so that no operator need decide


class Check(TellStep[Joined]):
    name, stage, status = "check", Stage.CHECK, Joined
    discloses = (
        "This site's role, a band for its size, which kinds of patient it holds, how its "
        "embeddings were made, and a public key for masking."
    )
    proposal: Proposal
    resuming: bool = False  # on the very data that the study began with


class Introduce(Notice):
    name, stage = "introduce", Stage.CHECK
    members: tuple[SignedMember, ...] = Field(max_length=MAX_SITES)


class TrainRound(SumStep):
    name, stage, needs = "train", Stage.TRAIN, Holding.TRAINING
    discloses = (
        "Model weights after local training, their mean gradient, the number of training patients, "
        "and summed losses."
    )
    round: int = Field(ge=1)
    steps: int = Field(ge=1, le=100_000)
    patients_per_step: int = Field(ge=1, le=1024)
    learning_rate: float = Field(ge=0, le=1)
    weights: Array | None  # none in the first round: sites build them from the seed
    gradient: Array | None  # SCAFFOLD's mean over the federation, from the last round

    def shapes(self, dimensions: Dimensions) -> Shapes:
        return {"weights": (dimensions.weights,), "gradient": (dimensions.weights,)}

    def is_possible(self, dimensions: Dimensions) -> bool:
        approved = dimensions.study.training
        return self.round <= approved.rounds and approved.steps in (None, self.steps)

    def layout(self, dimensions: Dimensions) -> Layout:
        corrected = dimensions.study.training.method == "scaffold"
        return {
            "patients": COUNT,
            "weights": Part((dimensions.weights,)),
            "gradient": Part((dimensions.weights if corrected else 0,)),
            "training_loss": Part(),
            # Of the weights that arrived, which saves a round trip.
            **TuningLoss.LAYOUT,
        }


class WeightsStep(SumStep):
    needs = Holding.TUNING
    weights: Array

    def shapes(self, dimensions: Dimensions) -> Shapes:
        return {"weights": (dimensions.weights,)}


class TuningLoss(WeightsStep):
    name, stage = "tuning-loss", Stage.TRAIN
    discloses = "The model's summed loss on tuning patients."
    LAYOUT: ClassVar[Layout] = {"tuning_loss": Part(), "tuning_weight": Part()}

    def layout(self, dimensions: Dimensions) -> Layout:
        return self.LAYOUT


def _model_shapes(dimensions: Dimensions) -> Shapes:
    rounds = dimensions.study.model.swag_rounds or 0
    return {"weights": (dimensions.weights,), "deviations": (rounds, dimensions.weights)}


class TemperatureLosses(WeightsStep):
    name, stage = "temperature", Stage.TUNE
    discloses = (
        "The number of tuning patients, and their summed loss under each way of rescaling the "
        "model's confidence."
    )
    deviations: Array | None = None  # of SWAG's rounds from `weights`, their mean

    def shapes(self, dimensions: Dimensions) -> Shapes:
        return _model_shapes(dimensions)

    def layout(self, dimensions: Dimensions) -> Layout:
        return {"losses": Part(GRID), "patients": COUNT}


class Tune(Notice):
    name, stage = "tune", Stage.TUNE
    weights: Array
    deviations: Array | None = None
    temperature_losses: Array  # the federation's means
    patients: int = Field(ge=1)
    whitener: Array

    def shapes(self, dimensions: Dimensions) -> Shapes:
        side = projected_width(dimensions.width, self.patients)
        return {
            **_model_shapes(dimensions),
            "temperature_losses": GRID,
            "whitener": (side, side),
        }


class Adapt(Notice):
    name, stage = "adapt", Stage.ADAPT


class GuardEvidence(SumStep):
    name, stage, needs = "guard", Stage.ADAPT, Holding.GUARD
    discloses = "The number of tuning patients, and how much adaptation helped them in all."

    def layout(self, dimensions: Dimensions) -> Layout:
        wide = Part(number=Number.WIDE)
        return {"patients": COUNT, "total": wide, "squares": wide}


class Freeze(Notice):
    name, stage = "freeze", Stage.FREEZE
    evidence: Evidence

    def is_possible(self, dimensions: Dimensions) -> bool:
        return all(abs(total) < 2**63 for _, total in self.evidence)  # each was a sum of words


class ScoreHistograms(SumStep):
    name, stage, needs = "histograms", Stage.CALIBRATE, Holding.CALIBRATION
    discloses = "Calibration patients counted by class and by band of score."

    def layout(self, dimensions: Dimensions) -> Layout:
        return {"histograms": Part((dimensions.classes, BINS), Number.COUNT)}


class Calibrate(TellStep[Calibrated]):
    name, stage, status = "calibrate", Stage.CALIBRATE, Calibrated
    discloses = (
        "Whether this site adapted and has a guarantee and, as far as its policy allows, its "
        "coverage, referrals and errors, and each group's gaps with whether they could be chance, "
        "all rounded to 0.05. Also which figures its policy withholds."
    )
    floors: dict[float, Floors] = Field(max_length=4)  # by α

    def is_possible(self, dimensions: Dimensions) -> bool:
        return all(
            (floors.alpha, len(floors.floors), len(floors.mixture))
            == (alpha, dimensions.classes, dimensions.classes)
            and all(edge > 0 for each in (*floors.floors, *floors.mixture) for _, edge in each)
            and floors.pooled > 0
            for alpha, floors in self.floors.items()
        )


class Evaluate(SumStep):
    stage = Stage.EVALUATE

    def layout(self, dimensions: Dimensions) -> Layout:
        return {
            name: Part(shape, Number.COUNT if kind is int else Number.REAL)
            for name, (shape, kind) in table_shapes(dimensions.study).items()
        }


_COUNTED = "patients counted by class, group, band of probability and outcome."


class EvaluateHeldOut(Evaluate):
    name, needs = "evaluate", Holding.HELD_OUT
    discloses = f"Held-out {_COUNTED}"


class EvaluateTest(Evaluate):
    name, needs = "evaluate-test", Holding.TEST
    discloses = f"Test {_COUNTED}"


class AskDrift(TellStep[Drift]):
    name, stage, status = "drift", Stage.EVALUATE, Drift
    discloses = (
        "Now and then after the study, this site's drift status and nothing more: no alarm, "
        "alarm, not monitored, or withheld."
    )
    study_id: StudyId
