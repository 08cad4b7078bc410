"""What the checks read. Each part is read once, when a check first needs it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from sitecal_client.approvals import Approvals, Offered
from sitecal_client.bags.bag import Bag
from sitecal_client.bags.features import FeatureSource, Match
from sitecal_client.bags.store import survey
from sitecal_client.cases.cohort import Cohort, build_cohort
from sitecal_client.cases.inference import infer_classes
from sitecal_client.cases.splits import Assignment
from sitecal_client.cases.words import respell, word_key
from sitecal_client.enrolment.probe import Probe, probe
from sitecal_client.external.locked import as_run_here
from sitecal_client.external.splits import marking_earlier_patients, site_splits
from sitecal_client.external.supplied import Answers, implied_study, site_answers
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.patients import Patients, gather_patients, site_cases, site_features, site_input
from sitecal_client.setting_aside import ComingSums
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.pinned import PinnedModel
from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.settings_file import read_toml, validated
from sitecal_shared.study import Study

T = TypeVar("T")

# A study has two classes or more, but one site's table need not.
STAND_INS = ("(another class)", "(a further class)")


class AlreadyReported(Exception):
    """An earlier check met this input's fault."""


@dataclass(frozen=True)
class Features:
    source: FeatureSource
    match: Match
    bags: dict[str, Bag]
    faults: dict[str, str]  # of the files that do not even open


def _read_once(what: str) -> Callable[[Callable[["Inputs"], T]], Callable[["Inputs"], T]]:
    def decorate(read: Callable[["Inputs"], T]) -> Callable[["Inputs"], T]:
        @wraps(read)
        def remembered(inputs: "Inputs") -> T:
            if read not in inputs.known:
                inputs.known[read] = AlreadyReported(what)
                try:
                    inputs.known[read] = read(inputs)
                except AlreadyReported as cause:
                    inputs.known[read] = cause
            result: T = inputs.known[read]
            if isinstance(result, AlreadyReported):
                raise result
            return result

        return remembered

    return decorate


class Inputs:
    def __init__(self, folder: SiteFolder, study: str | None) -> None:
        """`study` is a study file, or the id, code or name of a study that the site was offered."""
        self.folder = folder
        self.asked_study = study
        self.offered: Offered | None = None
        self.late = False  # whether the site would join a finished study
        self.model: PinnedModel | None = None  # which the study would only evaluate
        self.known: dict[object, Any] = {}

    @_read_once("site.toml")
    def settings(self) -> SiteSettings:
        return self.folder.settings()

    @_read_once("the study")
    def given_study(self) -> Study | None:
        if self.asked_study is None:
            offers = [
                o for o in Approvals(self.folder).all() if o.approval is not Approval.DECLINED
            ]
            self.asked_study = offers[-1].code if offers else None
        if self.asked_study is None:
            with suppress(AlreadyReported):
                return implied_study(self.folder, self.settings())
            return None
        path = Path(self.asked_study)
        if path.is_file() or path.suffix.lower() == ".toml":
            return validated(Study, read_toml(path), source=path)
        self.offered = Approvals(self.folder).find(self.asked_study)
        proposal = self.offered.proposal
        self.late, self.model = proposal.joining, proposal.model
        return proposal.study

    def model_settings(self) -> ModelSettings:
        """The default, unless there is a study that can be read."""
        with suppress(AlreadyReported):
            if study := self.given_study():
                return study.model
        return ModelSettings()

    @_read_once("the case table")
    def regions(self) -> tuple[pd.DataFrame, FeatureSource]:
        from sitecal_client.segmentation.cases import site_regions  # OpenSlide is slow to import

        study, settings = self.given_study(), self.settings()
        assert study
        return site_regions(self.folder, settings, study, site_cases(self.folder, settings, study))

    @_read_once("the images")
    def images(self) -> Patients:
        (study, cohort), settings = self.study_and_cohort(), self.settings()
        images = (
            self.regions()[1]
            if self.model_settings().segments
            else site_input(self.folder, settings, study.model)
        )
        with self.folder.lock():  # as for a study's step, so that no erasure is undone
            return gather_patients(
                cohort, images, settings, store_folder=self.folder.bags, model=study.model
            )

    @_read_once("the probabilities")
    def answers(self) -> tuple[pd.DataFrame, Answers]:
        study = self.given_study()
        assert study
        return site_answers(self.folder, self.settings(), study)

    @_read_once("the probabilities")
    def supplied(self) -> Patients:
        return self.answers()[1].patients(self.study_and_cohort()[1])

    @_read_once("the case table")
    def table(self) -> pd.DataFrame:
        """Without its groups, so that no fault of the study keeps the features unchecked."""
        settings = self.settings()
        if self.model_settings().locked:
            return self.answers()[0]
        if self.model_settings().segments:
            return self.regions()[0]
        columns = settings.columns.model_copy(update={"groups": {}})
        without_groups = settings.model_copy(update={"columns": columns})
        plain = Study(classes=STAND_INS)
        with suppress(AlreadyReported):
            if study := self.given_study():
                plain = Study(classes=STAND_INS, label_level=study.label_level)
        return site_cases(self.folder, without_groups, plain)

    @_read_once("the case table")
    def study_and_cohort(self) -> tuple[Study, Cohort]:
        settings, frame = self.settings(), self.table()
        if study := self.given_study():
            if (study.groups or settings.columns.groups) and not self.model_settings().locked:
                frame = site_cases(self.folder, settings, study)
            if self.model:
                frame = marking_earlier_patients(frame, self.folder, settings, self.model)
            return study, build_cohort(frame, study, words=settings.words)
        meant = {word_key(word): meaning for word, meaning in settings.words.items()}
        labels = respell(frame["label"], lambda word: meant.get(word_key(word), word))
        held = {key: word for word in labels.unique() if (key := word_key(word))}
        padded = pd.DataFrame({"label": [*labels.unique(), *STAND_INS[len(held) :]]})
        study = validated(Study, {"classes": infer_classes(padded)}, source="the label column")
        return study, build_cohort(frame.assign(label=labels), study)

    @_read_once("the features")
    def source(self) -> FeatureSource:
        return site_features(self.folder, self.settings())

    @_read_once("the features")
    def features(self) -> Features:
        source = self.source()
        slides = self.table().sort_values(["patient", "slide"])["slide"].tolist()
        match = source.require_some(slides)
        return Features(source, match, *survey(source, match.found))

    def coming_sums(self) -> ComingSums:
        """Over the patients who have features."""
        study, listed = self.study_and_cohort()
        if study.model.locked:
            study, cohort = as_run_here(study, self.supplied().source), self.supplied().cohort
        elif study.model.backbone:
            cohort = self.images().cohort
        else:
            cohort = listed.without_slides(self.features().match.missing)
        roster = self.offered.proposal.sites if self.offered else None
        trains = not (study.model.locked or self.model)
        return ComingSums(self.folder, cohort, study, roster, trains)

    def split_key(self) -> bytes:
        try:
            return self.folder.split_key()
        except SitecalError as error:
            raise AlreadyReported("the split key") from error

    @_read_once("the splits")
    def assignment(self) -> Assignment:
        coming, key = self.coming_sums(), self.split_key()
        splits = site_splits(
            coming.cohort, coming.study, self.settings(), key, late=self.late, trains=coming.trains
        )
        return splits if self.late else coming.hiding_the_forgotten(splits)

    @_read_once("the connection")
    def probe(self) -> Probe | None:
        return probe(self.folder) if self.settings().coordinator else None
