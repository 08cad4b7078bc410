"""A hospital's commands to join a coordinator, keep its keys current, and leave."""

from pathlib import Path
from typing import Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import say, warn
from sitecal.cli.groups import grouped
from sitecal.cli.inputs import ColumnOptions

app = typer.Typer()


@app.command()
@grouped
def join(
    invitation: Annotated[Path, typer.Argument(help="The file that the coordinator sent.")],
    folder: options.SiteDir,
    cases: Annotated[Path | None, typer.Option(help="The case table. A new site needs it.")] = None,
    features: Annotated[
        Path | None, typer.Option(help="The feature folder or table, if the site has one.")
    ] = None,
    slides: options.Slides = None,
    new_split_key: Annotated[
        bool, typer.Option("--new-split-key", help="Replace a split key that is lost for good.")
    ] = False,
    *,
    columns: ColumnOptions,
    split_column: options.SplitColumn = None,
) -> None:
    """Make this site's keys and enrol with the coordinator. Safe to run again."""
    from sitecal_client.enrolment import joining
    from sitecal_client.enrolment.record import coordinator_address
    from sitecal_client.folder import SiteFolder
    from sitecal_shared.identity.certificates import authority_fingerprint, read_authority

    site = SiteFolder(folder)
    settings = joining.join(
        site,
        invitation,
        cases=cases,
        features=features,
        slides=slides,
        columns=columns.columns(split=split_column),
        new_split_key=new_split_key,
    )
    say(f"Joined the coordinator at {coordinator_address(site)} as {settings.name!r}.")
    say(f"Its authority: {authority_fingerprint(read_authority(site.ca_certificate))}")
    say(f"Read the policy in {site.settings_file}, and back up {site.node_key.parent}.")
    say("The invitation is spent, and can be deleted. Next: sitecal site check")


@app.command()
def renew(folder: options.SiteDir) -> None:
    """Replace this site's node key and identity. The daemon can keep running."""
    from sitecal_client.enrolment.renewal import renew_keys
    from sitecal_client.folder import SiteFolder

    site = SiteFolder(folder)
    renew_keys(site)
    say(f"The keys are renewed, and the old ones no longer work. Back up {site.node_key.parent}.")
    say("The roster's fingerprint has changed, so every site must approve the new roster.")


@app.command()
def trust(
    certificate: Annotated[Path, typer.Argument(help="The coordinator's new ca.crt.")],
    folder: options.SiteDir,
    fingerprint: Annotated[
        str, typer.Option(help="Its 40 digits, as the coordinator reads them to you.")
    ],
) -> None:
    """Trust the coordinator's new certificate authority in place of its old one."""
    from sitecal_client.enrolment.renewal import trust_authority
    from sitecal_client.folder import SiteFolder

    trust_authority(SiteFolder(folder), certificate, fingerprint)
    say("This site now trusts that authority and no other. Next: sitecal site check")


@app.command()
def leave(
    folder: options.SiteDir,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Leave the coordinator. Releases and the ledger stay, and prediction still works."""
    from sitecal_client.enrolment import leaving
    from sitecal_client.folder import SiteFolder

    site = SiteFolder(folder)
    if site.settings().coordinator and not yes:
        typer.confirm("Coming back needs a new invitation. Leave?", abort=True)
    untold = leaving.leave(site)
    say("This site has left, and its node key is deleted. Its releases and ledger are kept.")
    if untold:
        warn(f"The coordinator was not told. {untold}")
        warn("Run this again later, or ask the coordinator to revoke this site.")
    else:
        say("The coordinator has been told.")
