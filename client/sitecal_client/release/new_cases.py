"""A table of patients to predict, which need not be as tidy as a study's."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sitecal_client.bags.names import is_marked, marks
from sitecal_client.cases.cohort import Cohort, build_cohort, with_other_labels
from sitecal_client.cases.columns import GROUP_PREFIX, USUAL_NAMES, Columns
from sitecal_client.cases.fields import names_held, open_for, wanted_fields
from sitecal_client.cases.reading import GivenTable
from sitecal_client.cases.table import read_cases
from sitecal_client.external.supplied import Answers, declared
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.release.manifest import Manifest
from sitecal_client.release.usage import load_usage, slides_that_shaped
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import Study
from sitecal_shared.text import fold


def read_new_cases(
    cases: GivenTable,
    slides: GivenTable | None,
    named: Columns,
    settings: SiteSettings,
    study: Study,
) -> pd.DataFrame:
    return read_cases(
        cases,
        slides=slides,
        columns=_columns([cases, slides], named, settings.columns, study),
        groups=list(study.groups),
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
    usual = model.columns if model.probabilities else settings.columns
    columns = _columns([cases], named, usual, study)
    answers = Answers.read(cases, study, model, columns, groups=list(study.groups))
    return answers.as_cases(), answers


def _columns(
    tables: Sequence[GivenTable | None], named: Columns, usual: Columns, study: Study
) -> Columns:
    """Those named now, and otherwise the site's usual names, where the tables have them."""
    needed = set(map(fold, study.groups))
    groups = {group: column for group, column in usual.groups.items() if fold(group) in needed}
    wanted = wanted_fields(usual.model_copy(update={"groups": groups}), list(study.groups))
    if any(wanted.values()):
        opened = [open_for(t, wanted, "The case table") for t in tables if t is not None]
        wanted = names_held(opened, wanted)
    held = {field: wanted[field] for field in USUAL_NAMES}
    groups = {group: name for group in study.groups if (name := wanted[GROUP_PREFIX + group])}
    return Columns(**held, groups=groups).model_copy(update=named.model_dump(exclude_defaults=True))


def new_cohort(frame: pd.DataFrame, study: Study, settings: SiteSettings) -> Cohort:
    widened = with_other_labels(study, frame["label"], settings.words)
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
