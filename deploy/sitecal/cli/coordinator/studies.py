"""The commands that run the service and decide about studies."""

import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import out as terminal
from sitecal.cli.console import say, warn
from sitecal_shared.actor import actor

if TYPE_CHECKING:
    from sitecal_server.service.coordinator import Coordinator
    from sitecal_shared.protocol.proposal import Proposal

app = typer.Typer()

StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A study's id, or its name.")]
SiteName = Annotated[str, typer.Argument(metavar="SITE", help="A site's name.")]


@app.command()
def run(folder: options.CoordinatorDir) -> None:
    """Serve the sites and the dashboard, and work through the queue of studies, until stopped."""
    from sitecal_server.folder import CoordinatorFolder
    from sitecal_server.service.run import running_service
    from sitecal_shared.monitoring.logs import configure_logging

    coordinator_folder = CoordinatorFolder(folder)
    configure_logging(coordinator_folder.settings().monitoring)
    with suppress(KeyboardInterrupt), running_service(coordinator_folder):  # SIGTERM too
        while True:
            time.sleep(3600)


@app.command()
def submit(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")],
    folder: options.CoordinatorDir,
    site: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A site to take part. Repeatable.", show_default="every site"
        ),
    ] = None,
    seed: options.Seed = 0,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change a setting, as in calibration.alpha=0.05."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="STUDY|FOLDER",
            help="Evaluate a finished study's model, or an exported one, and train nothing.",
        ),
    ] = None,
) -> None:
    """Queue a study. It starts when all its sites have approved it and are online."""
    from sitecal_server.service import actions
    from sitecal_server.service.submission import finished_model, promise, read_study, too_few_sites
    from sitecal_server.shared_model import read_model
    from sitecal_shared.settings.idle import idle_notices
    from sitecal_shared.settings_file import parse_assignments, read_toml, with_changes

    changes = parse_assignments(settings or ())
    written = with_changes(read_toml(study), changes)
    with _opened(folder) as coordinator:
        given = None
        if model is not None:
            exported = Path(model).is_dir()
            given = read_model(Path(model)) if exported else finished_model(coordinator, model)
        chosen = read_study(written, source=study, model=given, assigned=changes)
        proposal = actions.submit(
            coordinator, chosen, sites=site or (), seed=seed, model=given, actor=actor()
        )
    for notice in (*idle_notices(chosen, written), *too_few_sites(proposal)):
        warn(notice)
    say(f"Submitted study {proposal.id}: {chosen.name}")
    say(promise(chosen))
    if proposal.model:
        say(f"Model: {proposal.model.study_name}, SHA-256 {proposal.model.sha256}")
    _show_roster(proposal, folder)


@app.command()
def status(
    folder: options.CoordinatorDir,
    study: Annotated[str | None, typer.Argument(help="A study's id, or its name.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
    wait: Annotated[
        bool,
        typer.Option(
            "--wait", help="Follow the study, by default the latest. Exits 1 unless it finishes."
        ),
    ] = False,
) -> None:
    """Show the sites and the studies, and whom each study waits for."""
    from sitecal.cli.coordinator.following import follow
    from sitecal.cli.coordinator.status_text import show_status
    from sitecal_server.service.status import status as status_of

    with _opened(folder) as coordinator:
        now, finished = (
            follow(coordinator, study) if wait else (status_of(coordinator, study), True)
        )
    if as_json:
        say(now.model_dump_json(indent=1))
    else:
        show_status(now)
    if not finished:
        raise typer.Exit(1)


@app.command()
def cancel(study: StudyName, folder: options.CoordinatorDir) -> None:
    """Take a study out of the queue, even in mid-round. Its checkpoint is kept."""
    from sitecal_server.service import actions

    with _opened(folder) as coordinator:
        proposal = actions.cancel(coordinator, study, actor=actor())
    what = "the open admissions to study" if proposal.joining else "study"
    say(f"Cancelled {what} {proposal.id}.")


@app.command()
def resume(study: StudyName, folder: options.CoordinatorDir) -> None:
    """Try a stopped or cancelled study again now, from its checkpoint."""
    from sitecal_server.service import actions

    with _opened(folder) as coordinator:
        proposal = actions.resume(coordinator, study, actor=actor())
    say(f"Study {proposal.id} is in the queue again.")
    _warn_if_idle(folder)


@app.command()
def exclude(study: StudyName, site: SiteName, folder: options.CoordinatorDir) -> None:
    """Go on without a site. The others must approve the new roster."""
    from sitecal_server.service import actions
    from sitecal_server.service.submission import too_few_sites

    with _opened(folder) as coordinator:
        proposal = actions.exclude(coordinator, study, site, actor=actor())
    for notice in too_few_sites(proposal):
        warn(notice)
    say(f"Study {proposal.id} goes on without {site}, if the others' policies allow it.")
    _show_roster(proposal, folder)
    say("If the study has begun, they must add --allow-changed-cohort.")


@app.command()
def admit(study: StudyName, site: SiteName, folder: options.CoordinatorDir) -> None:
    """Let a hospital adapt and calibrate a finished study's model. Nobody trains again."""
    from sitecal_server.service import actions

    with _opened(folder) as coordinator:
        proposal = actions.admit(coordinator, study, site, actor=actor())
    say(f"Queued an admission to study {proposal.id}.")
    _show_roster(proposal, folder)


@app.command()
def export(
    study: StudyName,
    folder: options.CoordinatorDir,
    out: Annotated[Path, typer.Option(help="A folder. No file in it is overwritten.")],
) -> None:
    """Write a finished study's model, thresholds, results, report and publication table."""
    from sitecal_server.service import outcomes
    from sitecal_shared.report.terminal import summary_table

    with _opened(folder) as coordinator:
        written = outcomes.export(coordinator, study, out, actor=actor())
        terminal.print(summary_table(outcomes.results_of(coordinator, study)))
    for path in written:
        say(f"Wrote {path}")


@app.command()
def delete(
    study: StudyName,
    folder: options.CoordinatorDir,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Erase a finished or cancelled study's model and results from the coordinator."""
    from sitecal_server.service import actions

    if not yes:
        typer.confirm(f"Erase the model and results of study {study} for good?", abort=True)
    with _opened(folder) as coordinator:
        proposal = actions.delete(coordinator, study, actor=actor())
    say(f"Erased study {proposal.id}. Exports, backups and the sites keep their copies.")


@app.command()
def audit(folder: options.CoordinatorDir) -> None:
    """List who did what, oldest first."""
    from sitecal.cli.coordinator.status_text import show_event
    from sitecal_server.service.status import audit_log

    with _opened(folder) as coordinator:
        for event in audit_log(coordinator):
            show_event(event)


@app.command()
def backup(
    folder: options.CoordinatorDir, out: Annotated[Path, typer.Option(help="A new folder.")]
) -> None:
    """Copy the coordinator's folder. It is safe while a study runs."""
    from sitecal_server.service.backup import back_up

    with _opened(folder) as coordinator:
        back_up(coordinator, out, actor=actor())
    say(f"Backed up to {out}. It holds the coordinator's private keys: keep it as safe as them.")


def _opened(folder: Path) -> AbstractContextManager["Coordinator"]:
    from sitecal_server.folder import CoordinatorFolder
    from sitecal_server.service.coordinator import open_coordinator

    return open_coordinator(CoordinatorFolder(folder))


def _show_roster(proposal: "Proposal", folder: Path) -> None:
    say(f"Sites: {', '.join(proposal.sites)}")
    say(f"Roster fingerprint: {proposal.roster.fingerprint}")
    say(f"Each site's operator approves it with: sitecal site approve {proposal.id}")
    _warn_if_idle(folder)


def _warn_if_idle(folder: Path) -> None:
    from sitecal_server.service.status import NOT_RUNNING
    from sitecal_shared.storage.locks import has_instance

    if not has_instance(folder):
        warn(f"It waits for {NOT_RUNNING}")
