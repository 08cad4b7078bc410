"""Running a site, and deciding and seeing what leaves it."""

import sys
import textwrap
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import say, warn
from sitecal_shared.actor import actor
from sitecal_shared.errors import SitecalError, listing

if TYPE_CHECKING:
    from sitecal_client.approvals import Offered
    from sitecal_client.folder import SiteFolder
    from sitecal_client.preview import Preview

app = typer.Typer()

_CONSENTED = ", with consent to changed sums"


def _site(root: Path) -> "SiteFolder":
    from sitecal_client.folder import SiteFolder

    folder = SiteFolder(root)
    folder.settings()
    return folder


@app.command()
def run(folder: options.SiteDir) -> None:
    """Take part in approved studies and predict arriving patients, until stopped."""
    from sitecal_shared.monitoring.logs import configure_logging

    site = _site(folder)
    configure_logging(site.settings().monitoring)
    with suppress(KeyboardInterrupt):
        from sitecal_client.daemon.run import run_site

        run_site(site, threading.Event())


@app.command()
def approve(
    folder: options.SiteDir,
    study: Annotated[
        str | None, typer.Argument(help="Its id or name. Without one, studies are listed.")
    ] = None,
    fingerprint: Annotated[
        str | None,
        typer.Option(help="The roster's fingerprint, as the other sites read it to you."),
    ] = None,
    allow_changed_cohort: Annotated[
        bool,
        typer.Option(
            "--allow-changed-cohort",
            help="Consent to sums that differ from earlier ones by a site or by a few patients, "
            "whose part subtraction can then reveal.",
        ),
    ] = False,
    decline: Annotated[
        bool, typer.Option("--decline", help="Decline it, or stop taking part.")
    ] = False,
) -> None:
    """See what a study would send from this site, and approve or decline it."""
    from sitecal_client.approvals import WITH_CONSENT, Approvals
    from sitecal_client.preview import preview
    from sitecal_client.stops import why_stopped
    from sitecal_shared.protocol.proposal import Approval

    site = _site(folder)
    approvals = Approvals(site)
    if study is None:
        return _list(site, approvals.all())
    offered = approvals.find(study)
    if decline:
        approvals.decide(offered, Approval.DECLINED, by=actor())
        return say(f"Declined study {offered.proposal.id}. This site sends nothing more for it.")

    shown = preview(site, offered.proposal)
    _show(offered, shown)
    if stopped := why_stopped(site, offered):
        warn(f"This study has stopped here. {stopped}\n")
    risk = f"With --allow-changed-cohort, {WITH_CONSENT}\n"
    if allow_changed_cohort:
        warn(risk)
    if fingerprint is not None:
        offered.require_fingerprint(fingerprint)
    elif not sys.stdin.isatty():
        return _say_how(offered, consenting=allow_changed_cohort)
    elif not typer.confirm("Do the other sites read the same fingerprint, and do you approve?"):
        return say(f"Nothing was changed. This study is {_standing(offered)}.")
    elif shown.changed_cohort and not allow_changed_cohort:
        warn(risk)
        allow_changed_cohort = typer.confirm("Do you consent to that?")
    approvals.decide(
        offered, Approval.APPROVED, by=actor(), allow_changed_cohort=allow_changed_cohort
    )
    consent = _CONSENTED if allow_changed_cohort else ""
    if offered.allow_changed_cohort and not allow_changed_cohort:
        consent = ", and withdrew consent to changed sums"
    return say(f"Approved study {offered.proposal.id}{consent}. `sitecal site run` does the rest.")


def _standing(offered: "Offered") -> str:
    by = f" by {offered.decided_by}" if offered.decided_by else ""
    return f"{offered.approval}{by}{_CONSENTED if offered.allow_changed_cohort else ''}"


def _say_how(offered: "Offered", *, consenting: bool) -> None:
    approved = offered.approval == "approved"
    if approved and (offered.allow_changed_cohort or not consenting):
        return say(f"This study is already {_standing(offered)}.")
    flag = " --allow-changed-cohort" if consenting else ""
    return say(
        f"This study is {offered.approval}. To {'add your consent' if approved else 'approve it'}, "
        "compare the fingerprint with the other sites, then run this, whose code stands for "
        "exactly what you see above:\n"
        f'  sitecal site approve {offered.code} --fingerprint "DIGITS"{flag}'
    )


def _list(site: "SiteFolder", everything: "list[Offered]") -> None:
    from sitecal_client.stops import why_stopped

    if not everything:
        say("No study has been offered yet. Offers arrive while `sitecal site run` is running.")
    for offered in everything:
        proposal, stopped = offered.proposal, "; stopped here" * bool(why_stopped(site, offered))
        say(
            f"{proposal.id}  {offered.received:%Y-%m-%d}  {proposal.study.name}, "
            f"{len(proposal.sites)} site(s): {_standing(offered)}{stopped}"
        )


def _show(offered: "Offered", shown: "Preview") -> None:
    proposal = offered.proposal
    joining = ", finished: this site would only take its model" if proposal.joining else ""
    say(f"Study {proposal.id}, seed {proposal.seed}{joining}\n")
    say(f"{proposal.study.name}: a model that tells apart {listing(proposal.study.classes, 30)}.")
    say(textwrap.fill(shown.aim, 88))
    say("An embedding is a list of numbers that describes a piece of a slide, and a loss is a")
    say("measure of the model's error. Masked numbers look random until all sites' are added.\n")
    if shown.model:
        _bullets("The model", shown.model)
    if shown.publication:
        _bullets("Published under this site's name", shown.publication)
    _bullets("Sent under this site's name", shown.named)
    _bullets(
        "Sent masked, so that only the sum over sites can be read", shown.summed or ["Nothing."]
    )
    _bullets("Never sent", ["Ids, slides, one patient's data, and this site's thresholds."])
    _bullets("This site's policy", shown.policy)
    say("Settings:\n" + textwrap.indent(shown.settings, "    "))
    _bullets("Sites", proposal.sites)
    say(f"Roster fingerprint: {proposal.roster.fingerprint}\n")
    if shown.changed_cohort:
        warn(f"{shown.changed_cohort} The option is --allow-changed-cohort.\n")


def _bullets(title: str, lines: Iterable[str]) -> None:
    wrapped = (
        textwrap.fill(line, 88, initial_indent="  - ", subsequent_indent="    ") for line in lines
    )
    say("\n".join([f"{title}:", *wrapped, ""]))


@app.command()
def ledger(
    folder: options.SiteDir,
    verify: Annotated[
        bool, typer.Option("--verify", help="Only check that nothing was changed or removed.")
    ] = False,
    head: Annotated[
        str | None, typer.Option(help="A hash that an earlier --verify printed, to check too.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write it to a new CSV file.")] = None,
) -> None:
    """Show everything that has left this site."""
    import pandas as pd

    from sitecal_client.cases.export import write_csv
    from sitecal_client.ledger import Ledger
    from sitecal_client.ledger_words import in_words

    record = Ledger(_site(folder).ledger)
    if head is not None and not record.passed_through(head.strip().lower()):
        raise SitecalError(
            "The ledger never had that hash: it was rewritten or restored since, or the hash is "
            "mistyped. Compare it with a backup."
        )
    rows = [] if verify else in_words(record.entries)
    if out is not None:
        if verify or out.exists():
            raise SitecalError("Give --out the name of a new file, and leave out --verify.")
        write_csv(pd.DataFrame(rows), out)
    else:
        for row in rows:
            say("".join(f"{name + ':':9}{text}\n" for name, text in row.items() if text))
    say(f"The ledger is intact: {record.head.entries:,} entries, ending in {record.head.sha256}.")
