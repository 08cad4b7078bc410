"""A locked model's probabilities, matched to the site's patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.bags.names import file_key
from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.probabilities import Predicted, read_probabilities
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import ExternalModel, SiteFolder, SiteSettings
from sitecal_client.patients import Patients, site_cases
from sitecal_client.sources import Supplied
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.roles import Split
from sitecal_shared.settings.locked import LockedModel
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study

SHAPING = (Split.TRAIN, Split.TUNE)


@dataclass(frozen=True)
class Answers:
    predicted: Predicted
    by_slide: bool  # or else by patient

    @classmethod
    def read(
        cls,
        table: Path | pd.DataFrame,
        study: Study,
        model: ExternalModel,
        columns: Columns,
        *,
        groups: Sequence[str] = (),
        need_labels: bool = False,
    ) -> "Answers":
        predicted = read_probabilities(
            table,
            classes=study.classes,
            columns=columns,
            named=model.class_columns,
            groups=groups,
            need_labels=need_labels,
        )
        cases = predicted.cases
        numbered = cases["slide"].str.fullmatch(r"row \d+").all()
        if numbered and cases["patient"].equals(cases["slide"]):
            raise SitecalError(
                "The table of probabilities names no patient or slide, and a site must know its "
                "patients again. Add a column named 'patient'."
            )
        return cls(predicted, by_slide=not numbered)

    def as_cases(self) -> pd.DataFrame:
        """A row's number would pass for a slide of another table, so the patient's id stands in."""
        cases = self.predicted.cases
        if self.by_slide:
            return cases
        cases = cases.assign(slide=cases["patient"]).drop_duplicates().reset_index(drop=True)
        cases.attrs["slide_ids"] = False
        return cases

    def marking(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A patient whom either table marks as having shaped the model counts as that."""
        cases = self.predicted.cases
        marked = cases[cases["split"].isin(SHAPING)]
        shaped = frame["patient"].isin(marked["patient"])
        if self.by_slide:
            theirs = frame["slide"].map(file_key).isin(set(marked["slide"].map(file_key)))
            shaped |= frame["patient"].isin(frame["patient"][theirs])
        return frame.assign(split=frame["split"].mask(shaped, Split.TRAIN.value))

    def patients(
        self, listed: Cohort, *, left_out: Sequence[str] = (), unscored: Sequence[Split] = SHAPING
    ) -> Patients:
        """Those in an `unscored` split need no probabilities, and stay so that they are known."""
        slides = pd.DataFrame(
            [(row, slide) for row, own in enumerate(listed.slides) for slide in own],
            columns=["row", "slide"],
        )
        slides["patient"] = np.array(listed.patients, dtype=object)[slides["row"]]
        own, given = self._keys(slides), self._keys(self.predicted.cases)
        self._require_matching(own, given)
        spared = np.array([split in unscored for split in listed.named_splits])[slides["row"]]
        lacking = slides["slide"][~own.isin(given) & ~spared]
        missing = tuple(sorted({*lacking, *left_out}))
        cohort = listed.without_slides(missing)

        kept = ~slides["slide"].isin(missing)
        owner = pd.Series(slides["patient"][kept].to_numpy(), index=own[kept])
        whose = given.map(owner[~owner.index.duplicated()]).to_numpy()

        def by_patient(values: np.ndarray) -> np.ndarray:
            means = pd.DataFrame(values).groupby(whose).mean()
            return means.reindex(list(cohort.patients)).to_numpy(np.float64)

        ood = self.predicted.ood
        return Patients(
            cohort=cohort,
            source=Supplied(
                by_patient(self.predicted.probabilities),
                None if ood is None else by_patient(ood)[:, 0],
            ),
            missing_slides=missing,
            without_features=tuple(sorted(set(listed.patients) - set(cohort.patients))),
        )

    def _keys(self, rows: pd.DataFrame) -> pd.Series:
        return rows["slide"].map(file_key) if self.by_slide else rows["patient"]

    def _require_matching(self, own: pd.Series, given: pd.Series) -> None:
        what = "slide" if self.by_slide else "patient"
        if not own.isin(given).any():
            raise SitecalError(
                f"No {what} of the case table is in the table of probabilities.\n"
                f"  The case table has: {listing(own.unique(), 3)}\n"
                f"  The table of probabilities has: {listing(given.unique(), 3)}\n"
                f"Spell the ids alike, or name the {what} column under [[external]] in site.toml."
            )
        for keys in (own, given) if self.by_slide else ():
            if len(twice := keys[keys.duplicated()].unique()):
                raise SitecalError(
                    f"Several slides are called {listing(twice)}, apart from their folders, "
                    "endings or letter case. Give each slide a name of its own, in both tables."
                )


def declared(settings: SiteSettings, locked: LockedModel) -> ExternalModel:
    for model in settings.external:
        if (model.name, model.version) == (locked.name, locked.version):
            return model
    raise SitecalError(
        f"The study is of {locked}, and site.toml declares "
        f"{listing(map(str, settings.external)) or 'no external model'}. If you have that very "
        "model's probabilities, add [[external]] with its name, its version and probabilities = "
        '"FILE".'
    )


def site_answers(
    folder: SiteFolder, settings: SiteSettings, study: Study, snapshot: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, Answers]:
    """The site's cases, unless a study began with a `snapshot`, and the model's answers."""
    assert study.model.locked
    model = declared(settings, study.model.locked)
    path = folder.root / (model.probabilities or settings.cases)
    if path == folder.root / settings.cases and not settings.slides:
        answers = Answers.read(
            path, study, model, settings.columns, groups=list(study.groups), need_labels=True
        )
        frame = Forgotten(folder).removed_from(answers.as_cases())
        return frame if snapshot is None else snapshot, answers
    answers = Answers.read(path, study, model, model.columns)
    if snapshot is not None:
        return snapshot, answers
    return answers.marking(site_cases(folder, settings, study)), answers


def implied_study(folder: SiteFolder, settings: SiteSettings) -> Study | None:
    """For a site without features that has no offer yet: a study of the first model it declares."""
    if settings.features or not settings.external:
        return None
    model = settings.external[0]
    path = folder.root / (model.probabilities or settings.cases)
    columns = model.columns if model.probabilities else settings.columns
    found = read_probabilities(
        path, columns=columns, named=model.class_columns, groups=(), need_labels=False
    )
    locked = {"name": model.name, "version": model.version}
    written = {"classes": found.classes, "model": {"head": "external", "locked": locked}}
    return validated(Study, written, source=path)
