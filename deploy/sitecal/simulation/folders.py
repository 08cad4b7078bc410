"""One real site folder for each simulated site."""

import hashlib
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from sitecal_client.approvals import Approvals
from sitecal_client.cases.columns import Columns
from sitecal_client.embedding.recipe import Setup
from sitecal_client.folder import Policy, SiteFolder, SiteSettings
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.identity.roster import Roster, public_identity
from sitecal_shared.limits import MAX_SITES
from sitecal_shared.protocol.proposal import Approval, Proposal
from sitecal_shared.roles import Role
from sitecal_shared.seeds import derived_bytes
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study
from sitecal_shared.text import fold

ONLY_SITE = "site"
CASES = Path("cases.parquet")
LONGEST_FOLDER_NAME = 60

# One person holds all the data in a simulation, so there is nothing for a cohort to hide.
ANY_COHORT = Policy(smallest_cohort=1, allow_changed_cohort=True)


def tables_by_site(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    blank = frame["site"] == ""
    if blank.all():
        return {ONLY_SITE: frame}
    if blank.any():
        raise SitecalError(
            f"No site is given for {listing(frame['patient'][blank].unique())}. "
            "Fill in their site, or remove their rows."
        )
    if (count := frame["site"].nunique()) > MAX_SITES:
        raise SitecalError(
            f"The site column names {count:,} sites, and the limit is {MAX_SITES}. "
            "Check --site-column, or merge small sites."
        )
    return {str(name): rows for name, rows in frame.groupby("site", sort=True)}


def spelt_as(names: Collection[str], sites: Collection[str], what: str) -> list[str]:
    """Each name as the table spells that site."""
    spelling = {fold(site): site for site in sites}
    if unknown := [name for name in names if fold(name) not in spelling]:
        raise SitecalError(f"{what} {listing(unknown)}, but the sites are {listing(sites, 40)}.")
    return [spelling[fold(name)] for name in names]


def split_key(seed: int) -> bytes:
    """One key for all, so that a patient's split does not depend on how sites are drawn."""
    return derived_bytes(seed, "split key")


def resolve_roles(roles: Mapping[str, str], sites: Collection[str]) -> dict[str, Role]:
    names = spelt_as(roles, sites, "A role is given for")
    if wrong := [role for role in roles.values() if fold(role) not in list(Role)]:
        raise SitecalError(f"{listing(wrong)} is not a role. Choose from {listing(Role)}.")
    return {name: Role(fold(role)) for name, role in zip(names, roles.values(), strict=True)}


def create_sites(
    parent: Path,
    tables: Mapping[str, pd.DataFrame],
    *,
    features: Path,
    roles: Mapping[str, Role],
    seed: int,
    columns: Columns = Columns(),  # noqa: B008 (immutable)
    embedding: Setup | None = None,
) -> dict[str, SiteFolder]:
    folders = {name: SiteFolder(parent / folder_name(name)) for name in tables}
    common = {"columns": columns, "policy": ANY_COHORT, "embedding": embedding or Setup()}
    for name, folder in folders.items():
        given = {"name": name, "cases": CASES, "features": features, "role": roles.get(name)}
        settings = validated(
            SiteSettings,
            {**given, **common},
            source="the site column",
        )
        folder.create(settings, split_key=split_key(seed))
        tables[name].to_parquet(folder.root / CASES, index=False)
    return folders


def proposal_for(folders: Mapping[str, SiteFolder], study: Study, *, seed: int) -> Proposal:
    identities = {name: public_identity(folder.identity) for name, folder in folders.items()}
    study_id = derived_bytes(seed, "study", study.model_dump_json()).hex()[:12]
    return Proposal(id=study_id, study=study, seed=seed, roster=Roster(identities=identities))


def approved_proposal(folders: Mapping[str, SiteFolder], study: Study, *, seed: int) -> Proposal:
    proposal = proposal_for(folders, study, seed=seed)
    approve_everywhere(folders, proposal, by="the simulation")
    return proposal


def approve_everywhere(folders: Mapping[str, SiteFolder], proposal: Proposal, *, by: str) -> None:
    for folder in folders.values():
        approvals = Approvals(folder)
        offered = approvals.receive(proposal, folder.settings())
        approvals.decide(offered, Approval.APPROVED, by=by)


def folder_name(site: str) -> str:
    """The site's name where any file system takes it; otherwise a safe, still unique, likeness."""
    safe = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", site)[:LONGEST_FOLDER_NAME].strip(". ")
    return site if safe == site else f"{safe}-{hashlib.sha256(site.encode()).hexdigest()[:8]}"
