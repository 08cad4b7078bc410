"""`sitecal site recalibrate`, `releases` and `forget`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sitecal.cli import options
from sitecal.cli.console import progress_bar, say, warn
from sitecal.cli.site.common import local_time, open_store
from sitecal_shared.errors import listing

if TYPE_CHECKING:
    from sitecal_client.daily.releases import ReleaseSummary


def recalibrate(
    folder: options.SiteDir,
    alpha: Annotated[
        float | None,
        typer.Option(help="The share of sets that may miss.", show_default="as it is"),
    ] = None,
    adapt: Annotated[
        bool,
        typer.Option("--adapt", help="First adapt again, on recent patients who do not calibrate."),
    ] = False,
    labelled: Annotated[
        int,
        typer.Option(min=0, help="So many diagnosed patients help to adapt, and do not calibrate."),
    ] = 0,
    mode: Annotated[
        Literal["frozen", "online"] | None,
        typer.Option(help="Online: adapt and calibrate after each batch.", show_default="as it is"),
    ] = None,
) -> None:
    """Make a new release, calibrated on audited patients too."""
    if labelled and not adapt:
        raise typer.BadParameter("it goes with --adapt", param_hint="--labelled")
    with progress_bar() as progress:
        progress("Recalibrating", 0)
        from sitecal_client.daily.recalibration import recalibrate as recalibrating
        from sitecal_client.daily.releases import release_summary
        from sitecal_client.release.manifest import CERTIFICATE, load_manifest

        store = open_store(folder)
        before = load_manifest(store.folder)
        release = recalibrating.recalibrate(
            store, alpha=alpha, mode=mode, adapt=adapt, labelled=labelled
        )
    summary = release_summary(store, release.name)
    say(f"Release {release.name} is now current. {summary.issue.origin}")
    show_referrals(summary)
    if adapt and release.manifest.model == before.model:
        warn("Its pipeline is the same as before: adapting did not change it.")
    guarantee = release.manifest.calibration.guarantee
    say(guarantee.sentence)
    own = listing(dict.fromkeys(row.label for row in guarantee.classes if row.basis == "own"), 30)
    say(f"Classes with a guarantee of their own: {own or 'none'}.")
    say(f"Calibration certificate: {store.folder.releases / release.name / CERTIFICATE}")


def releases(
    folder: options.SiteDir,
    use: Annotated[
        str | None, typer.Option(help="Make this release current.", metavar="NAME")
    ] = None,
) -> None:
    """List the site's releases, or return to an earlier one."""
    from sitecal_client.daily.releases import list_releases, use_release

    store = open_store(folder)
    if use and use_release(store, use).suspended:
        warn("A drift alarm suspends this release, so every new patient is referred.")
    found = list_releases(store)
    for release in found:
        say(f"{release.name}{' (current)' if release.current else ''}: {_about(release)}")
        say(f"  {release.issue.origin}")
        show_referrals(release, indent="  ")
    if not found:
        say("This site has no release yet. It gets one when a study finishes.")


def show_referrals(release: "ReleaseSummary", indent: str = "") -> None:
    if release.referrals:
        say(indent + release.referrals)
    if release.warning:
        warn(indent + release.warning)


def _about(release: "ReleaseSummary") -> str:
    guarantee = release.guarantee
    state = "guaranteed" if guarantee.holds else "no guarantee"
    return (
        f"{release.study}, {local_time(release.issue.time)}, alpha {guarantee.alpha}, "
        f"{guarantee.patients:,} patients past the domain check, "
        f"{'suspended by drift' if release.suspended else state}"
    )


def forget(
    folder: options.SiteDir,
    patient: Annotated[str, typer.Argument(help="Their id, exactly as in the case table.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Erase a patient from every copy that sitecal made here. It cannot be undone."""
    store = open_store(folder)
    from sitecal_client.earlier_sums import EarlierSums

    if EarlierSums(store.folder).include(patient):
        _warn_of_subtraction()
    if sys.stdin.isatty() and not yes:
        typer.confirm(f"This cannot be undone. Erase {patient!r}?", abort=True)
    with progress_bar() as progress:
        progress("Erasing, once any step of a study has ended", 0)
        from sitecal_client.daily.erasure import forget as erasing

        erasure = erasing.forget(store, patient)
    done = "Forgotten before, and any remains are erased" if erasure.again else "Erased"
    say(f"{done}. sitecal will not read this patient in again.")
    for old, new in erasure.replaced.items():
        say(f"Release {old} rested on this patient. It is deleted, and {new} replaces it.")
        for change in erasure.changes[new]:
            warn(f"  {change}")
    for model in erasure.shaped:
        if model.how == "readapted":
            warn(
                f"This patient is among those whom this site adapted {model.study} on in daily "
                "use. Those adapters stay with their releases. The next online update that the "
                "guard applies, or `sitecal site recalibrate --adapt`, makes one without them."
            )
            continue
        shared = "this site's" if model.how == "adapted" else "the shared"
        warn(
            f"This patient {model.how} {shared} model of {model.study} (study {model.study_id}). "
            "That cannot be undone: only a new study gives a model without them."
        )
        if model.in_precision:
            warn(
                "  They are also in its precision matrix, which stays in this site's pipelines/. "
                "Someone with that and their slides could tell that they trained."
            )
    for study in erasure.stopped_studies:
        warn(
            f"Study {study} is unfinished and cannot go on here. Ask for it to be submitted again."
        )
    say("Not touched, and yours to erase the patient from, if they are there:")
    for path in erasure.untouched:
        say(f"  {path}")
    if erasure.slides:
        named = listing(erasure.slides, len(erasure.slides))
        say(f"  their slides, and unlisted files named after them: {named}")
    say("  files that you exported, and backups")


def _warn_of_subtraction() -> None:
    from sitecal_shared.metrics.rates import MIN_PATIENTS

    warn(
        "This patient is in sums that have left the site. If a new study lacked only them, anyone "
        "with both studies' exports could subtract them, and so read their diagnosis. "
        f"So until {MIN_PATIENTS - 1} other patients of their split have come or gone, "
        "a new study sets enough aside, at random, or is refused if there are too few. No consent "
        "overrides that. To see what it costs, run: sitecal site check"
    )
