"""Input that is legal and probably not meant, and results that need a word."""

import math
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.words import respell, word_key
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.errors import listing
from sitecal_shared.report.wording import counted
from sitecal_shared.results import Results
from sitecal_shared.roles import FEWEST_TO_TRAIN, Role, Split
from sitecal_shared.study import Study

_MOST_NAMED = 10


def about_input(study: Study, frame: pd.DataFrame, cohort: Cohort) -> Iterator[str]:
    if (frame["site"] == "").all():
        yield "The table names no sites, so it runs as one. To split it, give --site-column."
    if not cohort.has_patient_ids:
        yield (
            "The table names no patients, so each slide counts as one. If a patient has several, "
            "errors are understated and the guarantee is false: give --patient-column."
        )
    if study.model.segments:
        return
    if unused := [label for label in study.out_of_domain if label not in cohort.label_names]:
        yield f"No patient has the out-of-domain label {listing(unused)}. Check its spelling."
    counts = [cohort.count(np.flatnonzero(cohort.labels == y)) for y in range(len(study.classes))]
    fewest = fewest_patients(study.calibration)
    if rare := [name for name, n in zip(study.classes, counts, strict=True) if n < fewest]:
        yield (
            f"Fewer than {fewest} patients in all are labelled {listing(rare)}, too few to learn "
            "or guarantee a class, though each stays one. If that means no diagnosis, leave the "
            "label blank."
        )
    named = {split for split, y in zip(cohort.named_splits, cohort.labels, strict=True) if y >= 0}
    if named and not named & {None, Split.CALIBRATE}:
        yield (
            "The split column leaves nobody to calibrate, so no site can get a guarantee. Leave "
            "the cell blank for all but test patients, or mark some 'calibrate'."
        )


def about_roles(results: Results, frame: pd.DataFrame, given: Collection[str]) -> Iterator[str]:
    """`given` are the sites whose role the user chose."""
    idle = [s.name for s in results.summaries if s.role != Role.TRAIN and s.name not in given]
    if not idle:
        return
    study, usable = results.study, frame[frame["split"] != Split.TEST]
    if not study.model.segments:
        usable = usable[respell(usable["label"], word_key).isin(map(word_key, study.classes))]
    counts = usable.groupby("site")["patient"].nunique().reindex(idle, fill_value=0)
    if small := [f"{name!r} has {n}" for name, n in counts.items() if n < FEWEST_TO_TRAIN]:
        more = f", and {len(small) - _MOST_NAMED} more" * (len(small) > _MOST_NAMED)
        yield (
            f"{counted(len(small), 'site')} did not train, which takes {FEWEST_TO_TRAIN} labelled "
            f"patients: {', '.join(small[:_MOST_NAMED])}{more}. To overrule that, give "
            "--role SITE=train."
        )


def about_results(results: Results) -> Iterator[str]:
    training = results.training
    assert training
    loss = training.rounds[training.kept_round - 1].tuning
    if loss is not None and loss > 0.95 * math.log(len(results.study.classes)):
        yield (
            "The model does no better than guessing on tuning patients. Check that features and "
            "labels belong together, and any training settings that you changed."
        )
