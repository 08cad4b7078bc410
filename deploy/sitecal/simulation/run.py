"""`sitecal.simulate`: one federation, from one table."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd

from sitecal.simulation.exact import exact_results
from sitecal.simulation.folders import (
    approved_proposal,
    create_sites,
    resolve_roles,
    tables_by_site,
)
from sitecal.simulation.inputs import Table, study_and_cases
from sitecal.simulation.notices import about_results
from sitecal.simulation.output import BAGS, claimed, require_unused
from sitecal.simulation.slides import embed_listed, recipe_and_setup, refuse_slides
from sitecal_client.bags.features import FeatureSource, open_features
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.export import as_written, write_csv
from sitecal_client.folder import SiteFolder
from sitecal_server.asking import SitesFailed
from sitecal_server.export import save_outcome, save_results
from sitecal_server.link.direct import DirectLink
from sitecal_server.link.link import Link
from sitecal_server.rounds.study import Outcome, Progress, run_study
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.results import Results
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study

log = logging.getLogger("sitecal")

PathOrFrame = str | PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Simulation:
    results: Results = field(repr=False)
    report: Path
    sites: Mapping[str, Path]  # each site's folder

    def predictions(self) -> pd.DataFrame:
        """Every site's predictions.csv, in one table."""
        text = dict.fromkeys(("site", "patient", "label", "set", "release"), str)
        files = (SiteFolder(folder).predictions for folder in self.sites.values())
        tables = [pd.read_csv(file, dtype=text, keep_default_na=False) for file in files]
        table = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
        return table.assign(**{name: table[name].map(as_written) for name in text})


def simulate(
    cases: PathOrFrame,
    features: PathOrFrame,
    out: str | PathLike[str],
    *,
    study: str | PathLike[str] | Study | Mapping[str, object] | None = None,
    settings: Mapping[str, object] | None = None,
    site_column: str | None = None,
    seed: int = 0,
    roles: Mapping[str, str] | None = None,
    processes: bool = False,
    slides: PathOrFrame | None = None,
    columns: Columns | Mapping[str, object] | None = None,
    encoder: str | PathLike[str] | None = None,
    embedding: Mapping[str, object] | None = None,
    synthetic: bool = False,
    progress: Progress = lambda doing, done: None,
) -> Simulation:
    """Run a federated study with a site for each value of `site_column`, and write it to `out`.

    `settings` changes the study by dotted keys, as in {"calibration.alpha": 0.05}. `roles` maps a
    site to "train", "calibrate" or "predict". With `processes`, each site is its own process and
    speaks Flower over TLS. `synthetic` says so in the report. Bad input raises SitecalError.

    With an `encoder` (a name, or a folder of weights), `features` is a folder of slides, and
    `embedding` may hold this machine's options, as in {"mpp": 0.5}. `slides` is always a table.
    """
    out = Path(out).absolute()
    require_unused(out)
    progress("Reading the cases", 0)
    columns = validated(Columns, dict(columns or {}), source="columns")
    if isinstance(study, Mapping):
        study = validated(Study, study, source="the study")
    chosen, frame = study_and_cases(
        _table(cases),
        slides=None if slides is None else _table(slides),
        columns=columns.model_copy(update={"site": site_column or columns.site}),
        study=study if study is None or isinstance(study, Study) else Path(study),
        changes=settings or {},
    )
    tables = tables_by_site(frame)
    site_roles = resolve_roles(roles or {}, tables)
    features, setup = _table(features), None
    if encoder is None:
        refuse_slides(features)
    else:
        recipe, setup = recipe_and_setup(encoder, embedding or {})
        embed_listed(features, list(frame["slide"]), out / BAGS, recipe, setup, _half(progress, 0))
        features, progress = out / BAGS, _half(progress, 1)
    source = open_features(features)
    missing = frame[frame["slide"].isin(source.require_some(list(frame["slide"])).missing)]

    with claimed(out):
        if len(missing):
            tables = _account_for(missing, tables, out / "missing.csv")
        if isinstance(features, pd.DataFrame):
            features.rename(columns=str).to_parquet(out / "features.parquet")
            features = out / "features.parquet"
        folders = create_sites(
            out / "sites",
            tables,
            features=features.absolute(),
            roles=site_roles,
            seed=seed,
            site_column=site_column or columns.site,
            embedding=setup,
        )
        proposal = approved_proposal(folders, chosen, seed=seed)
        main = partial(run_study, proposal=proposal, synthetic=synthetic, progress=progress)
        outcome = _run(main, folders, source, out, processes=processes)
        progress("Writing the report", 0.97)
        results = exact_results(outcome.results, [f.study(proposal.id) for f in folders.values()])
        save_outcome(out / "coordinator", outcome)
        save_results(out, results)
    for notice in about_results(results):
        log.warning("%s", notice)
    return Simulation(results, out / "report.html", {n: f.root for n, f in folders.items()})


def _half(progress: Progress, number: int) -> Progress:
    return lambda doing, done: progress(doing, (number + done) / 2)


def _table(given: PathOrFrame) -> Table:
    if not isinstance(given, str | PathLike | pd.DataFrame):
        raise SitecalError(f"Give tables as a path or a DataFrame, not a {type(given).__name__}.")
    return given if isinstance(given, pd.DataFrame) else Path(given)


def _account_for(
    missing: pd.DataFrame, tables: Mapping[str, pd.DataFrame], listed_in: Path
) -> dict[str, pd.DataFrame]:
    """List the slides that lack features. Returns the sites that have any others."""
    write_csv(missing[["site", "patient", "slide"]], listed_in)
    log.warning(
        "Left out for want of features: %d slide(s), %s. All are listed in %s.",
        len(missing),
        listing(missing["slide"], most=3),
        listed_in,
    )
    lost = set(missing["slide"])
    empty = [name for name, rows in tables.items() if lost.issuperset(rows["slide"])]
    if empty:
        log.warning("No slide has features at %s, which takes no part.", listing(empty, most=20))
    return {name: rows for name, rows in tables.items() if name not in empty}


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
        raise _with_details(failure, folders) from None


def _with_details(failure: SitesFailed, folders: Mapping[str, SiteFolder]) -> Exception:
    """The coordinator knows only codes, but whoever simulates is every site's operator too."""
    sites_by_detail: dict[str, list[str]] = {}
    for site in failure.faults:
        detail = folders[site].last_error.read_text(encoding="utf-8")
        sites_by_detail.setdefault(detail, []).append(site)
    text = "\n".join(f"At {listing(sites)}: {detail}" for detail, sites in sites_by_detail.items())
    return RuntimeError(text) if Fault.INTERNAL in failure.faults.values() else SitecalError(text)
