"""`sitecal.simulate`: one federation, from one table."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd

from sitecal.simulation.exact import exact_results
from sitecal.simulation.failures import with_details
from sitecal.simulation.folders import (
    approved_proposal,
    create_sites,
    resolve_roles,
    tables_by_site,
)
from sitecal.simulation.images import as_images
from sitecal.simulation.inputs import (
    GivenStudy,
    PathOrFrame,
    account_for,
    as_columns,
    as_names,
    as_table,
    check_cases,
    note_idle,
    note_unused,
    study_and_cases,
)
from sitecal.simulation.notices import about_results, about_roles
from sitecal.simulation.output import BAGS, claimed, require_unused
from sitecal.simulation.slides import as_features
from sitecal_client.bags.features import FeatureSource, open_features
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.export import as_written
from sitecal_client.cases.folds import with_fold
from sitecal_client.cases.split_files import file_folds
from sitecal_client.embedding.recipe import Setup
from sitecal_client.folder import SiteFolder
from sitecal_server.asking import SitesFailed
from sitecal_server.export import save_outcome, save_results
from sitecal_server.link.direct import DirectLink
from sitecal_server.link.link import Link
from sitecal_server.rounds.ongoing import Progress
from sitecal_server.rounds.study import Outcome, run_study
from sitecal_shared.errors import SitecalError
from sitecal_shared.metrics.masks import MEASURES
from sitecal_shared.presets.library import recipe_changes
from sitecal_shared.results import Results

log = logging.getLogger("sitecal")


@dataclass(frozen=True)
class Simulation:
    results: Results = field(repr=False)
    report: Path
    sites: Mapping[str, Path]  # each site's folder

    def predictions(self) -> pd.DataFrame:
        """Every site's predictions.csv, in one table."""
        text = dict.fromkeys(("slide", "site", "patient", "label", "set", "release"), str)
        files = (SiteFolder(folder).predictions for folder in self.sites.values())
        blanks = {name: [""] for name in MEASURES}
        tables = [
            pd.read_csv(f, dtype=text, keep_default_na=False, na_values=blanks) for f in files
        ]
        table = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
        return table.assign(**{name: table[name].map(as_written) for name in text if name in table})


def simulate(
    cases: PathOrFrame,
    features: PathOrFrame,
    out: str | PathLike[str],
    *,
    study: GivenStudy = None,
    preset: str | Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    site_column: str | None = None,
    seed: int = 0,
    roles: Mapping[str, str] | None = None,
    processes: bool = False,
    slides: PathOrFrame | None = None,
    columns: Columns | Mapping[str, object] | None = None,
    splits: str | PathLike[str] | None = None,
    encoder: str | PathLike[str] | None = None,
    embedding: Mapping[str, object] | None = None,
    synthetic: bool = False,
    progress: Progress = lambda doing, done: None,
) -> Simulation:
    """Run a federated study with a site for each value of `site_column`, and write it to `out`.

    `settings` changes the study by dotted keys, as in {"calibration.alpha": 0.05}. `roles` maps a
    site to "train", "calibrate" or "predict". With `processes`, each site is its own process and
    speaks Flower over TLS. `synthetic` says so in the report. Bad input raises SitecalError.
    A `preset`'s settings come before `settings`. `splits` is one of CLAM's split files.

    With an `encoder` (a name, or a folder of weights), `features` is a folder of slides, and
    `embedding` may hold this machine's options, as in {"mpp": 0.5}. `slides` is always a table.
    """
    out = Path(out).absolute()
    require_unused(out)
    progress("Reading the cases", 0)
    columns = as_columns(columns, site_column)
    chosen, frame = study_and_cases(
        as_table(cases),
        slides=None if slides is None else as_table(slides),
        columns=columns,
        study=study,
        changes={**recipe_changes(as_names(preset)), **(settings or {})},
    )
    note_idle(chosen, study, settings)
    if splits is not None:
        frame = _with_split_file(frame, Path(splits))
    check_cases(chosen, frame)
    tables = tables_by_site(frame)
    site_roles = resolve_roles(roles or {}, tables)
    features, listed, embedding = as_table(features), list(frame["slide"]), embedding or {}
    source: FeatureSource
    setup: Setup | None
    if chosen.model.backbone:
        source, setup = as_images(features, encoder, embedding, chosen, frame)
    else:
        features, setup, progress = as_features(
            features, listed, out / BAGS, encoder, embedding, progress
        )
        source = open_features(features)
    missing = frame[frame["slide"].isin(source.require_some(listed).missing)]

    with claimed(out):
        if len(missing):
            tables = account_for(missing, tables, out / "missing.csv")
        if isinstance(features, pd.DataFrame):
            features.rename(columns=str).to_parquet(out / "features.parquet")
            features = out / "features.parquet"
        folders = create_sites(
            out / "sites",
            tables,
            features=features.absolute(),
            roles=site_roles,
            seed=seed,
            columns=columns,
            embedding=setup,
        )
        proposal = approved_proposal(folders, chosen, seed=seed)
        main = partial(run_study, proposal=proposal, synthetic=synthetic, progress=progress)
        outcome = _run(main, folders, source, out, processes=processes)
        progress("Writing the report", 0.97)
        results = exact_results(outcome.results, [f.study(proposal.id) for f in folders.values()])
        save_outcome(out / "coordinator", outcome)
        save_results(out, results)
    scored = frame.drop(index=missing.index)
    for notice in (*about_roles(results, scored, site_roles), *about_results(results)):
        log.warning("%s", notice)
    return Simulation(results, out / "report.html", {n: f.root for n, f in folders.items()})


def _with_split_file(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    folds = file_folds([path], frame)
    if len(folds.columns) > 1:
        raise SitecalError(
            f"{path} holds {len(folds.columns)} folds, and a simulation runs one. Name its file, "
            "or run them all with `sitecal validate`."
        )
    note_unused(folds)
    return with_fold(frame, folds.iloc[:, 0])


def _run(
    main: Callable[[Link], Outcome],
    folders: Mapping[str, SiteFolder],
    features: FeatureSource,
    out: Path,
    *,
    processes: bool,
) -> Outcome:
    # Each branch imports only its own half: Flower, or torch.
    try:
        if processes:
            from sitecal.simulation.processes import run_over_flower

            return run_over_flower(folders, main, tls_folder=out / "coordinator" / "tls")
        from sitecal_client.site import Site

        sites = {n: Site(f, masked=False, features=features) for n, f in folders.items()}
        return main(DirectLink({name: site.handle for name, site in sites.items()}))
    except SitesFailed as failure:
        raise with_details(failure, folders) from None
