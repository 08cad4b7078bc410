"""A table of patients to predict, which need not be as tidy as a study's."""

from pathlib import Path

import pandas as pd

from sitecal_client.bags.names import is_marked, marks
from sitecal_client.cases.cohort import Cohort, build_cohort
from sitecal_client.cases.columns import USUAL_NAMES, Columns, find_column
from sitecal_client.cases.reading import GivenTable, open_table
from sitecal_client.cases.table import read_cases
from sitecal_client.cases.words import one_spelling, word_key
from sitecal_client.external.supplied import Answers, declared
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.release.manifest import Manifest
from sitecal_client.release.usage import load_usage, slides_that_shaped
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import Study


def read_new_cases(
    cases: GivenTable,
    slides: GivenTable | None,
    named: Columns,
    settings: SiteSettings,
    study: Study,
) -> pd.DataFrame:
    columns, groups = _columns(cases, named, settings), list(study.groups)
    return read_cases(
        cases,
        slides=slides,
        columns=columns,
        groups=groups,
        need_labels=False,
        items=study.of_items,
        masks=study.model.segments,
    )


def read_new_answers(
    cases: GivenTable,
    probabilities: GivenTable | None,
    slides: GivenTable | None,
    named: Columns,
    settings: SiteSettings,
    study: Study,
) -> tuple[pd.DataFrame, Answers]:
    """The cases, and a locked model's answers: from a table of their own, or from the same."""
    assert study.model.locked
    model = declared(settings, study.model.locked)
    if isinstance(probabilities, Path) and probabilities.is_dir():
        raise SitecalError(
            f"This release calibrates {model}, and reads no slides or embeddings. Give a table of "
            "that model's probabilities as --cases, and leave out --features."
        )
    if probabilities is not None:
        answers = Answers.read(probabilities, study, model, model.columns)
        return answers.marking(read_new_cases(cases, slides, named, settings, study)), answers
    if slides is not None:
        raise SitecalError("With --slides, give the table of probabilities as --features.")
    usual = (
        settings.model_copy(update={"columns": model.columns}) if model.probabilities else settings
    )
    columns = _columns(cases, named, usual)
    answers = Answers.read(cases, study, model, columns, groups=list(study.groups))
    return answers.as_cases(), answers


def _columns(cases: GivenTable, named: Columns, settings: SiteSettings) -> Columns:
    columns = settings.columns.model_copy(update=named.model_dump(exclude_defaults=True))
    if columns.site is None and (usual := settings.site_column):
        table = open_table(cases, [usual, *USUAL_NAMES["slide"]], "the case table")
        if find_column(table.header, [usual], table.name) is not None:
            columns = columns.model_copy(update={"site": usual})
    return columns


def new_cohort(frame: pd.DataFrame, study: Study, settings: SiteSettings) -> Cohort:
    """No prediction depends on a label, so one that the study does not know is only passed on."""
    known = {word_key(w) for w in ("", *study.classes, *study.out_of_domain, *settings.words)}
    labels = one_spelling(frame["label"], word_key).unique()
    others = (*study.out_of_domain, *(label for label in labels if word_key(label) not in known))
    widened = study.model_copy(update={"out_of_domain": others})
    return build_cohort(frame, widened, words=settings.words)


def uncovered_patients(
    folder: SiteFolder, manifest: Manifest, frame: pd.DataFrame, ids: list[str]
) -> pd.DataFrame:
    """For each id: its `split`, and whether it `shaped` the model or is from `elsewhere`.

    A slide's name gives its patient away, under whatever id they are listed now.
    """
    usage = load_usage(folder.usage(manifest.pipeline_sha256), ids)
    others = [site for site in frame["site"].unique() if manifest.is_other_site(site)]
    known = marks(slides_that_shaped(folder, manifest.pipeline_sha256)["slide"])
    bringing = frame["patient"].loc[
        [is_marked(name, known.__contains__) for name in frame["slide"]]
    ]
    elsewhere = usage.index.isin(frame["patient"][frame["site"].isin(others)])
    return usage.assign(shaped=usage["shaped"] | usage.index.isin(bringing), elsewhere=elsewhere)
