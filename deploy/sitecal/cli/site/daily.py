"""A hospital's daily commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sitecal.cli import options
from sitecal.cli.console import progress_bar, say, warn
from sitecal.cli.groups import grouped
from sitecal.cli.inputs import ColumnOptions
from sitecal.cli.site.adaptation import adaptation
from sitecal.cli.site.audit import audit
from sitecal.cli.site.cases import cases
from sitecal.cli.site.maps import export_maps
from sitecal.cli.site.masks import say_drawn
from sitecal.cli.site.releases import forget, recalibrate, releases
from sitecal.cli.site.status import status

app = typer.Typer()
for command in (status, cases, audit, recalibrate, adaptation, releases, forget):
    app.command()(command)
app.command("map")(export_maps)


@app.command()
@grouped
def predict(
    folder: options.SiteDir,
    cases: options.Cases,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    features: Annotated[
        Path | None,
        typer.Option(
            help="A folder of slides, patches, images to mask or features, or a table of slide "
            "vectors. For an external model, its probabilities, unless --cases holds them."
        ),
    ] = None,
    release: Annotated[
        str | None, typer.Option(help="An earlier release.", show_default="the current one")
    ] = None,
    slides: options.Slides = None,
    *,
    columns: ColumnOptions,
    site_column: options.SiteColumn = None,
) -> None:
    """Predict new patients with the site's frozen, calibrated release."""
    from sitecal_client.folder import SiteFolder
    from sitecal_client.release.manifest import load_manifest

    site, named = SiteFolder(folder), columns.columns(site=site_column)
    site.settings()  # refuses a folder that is no site's
    if load_manifest(site, release).study.model.segments:
        with progress_bar() as progress:
            progress("Drawing masks", 0)
            from sitecal_client.segmentation.predict import predict_masks

            drawn = predict_masks(
                site,
                cases,
                features,
                out,
                slides=slides,
                columns=named,
                release_name=release,
                progress=progress,
            )
        say_drawn(drawn, out)
        return
    with progress_bar() as progress:
        progress("Predicting", 0)
        from sitecal_client.release import predict as prediction
        from sitecal_client.release.predictions import require_replaceable, save_predictions
        from sitecal_shared.errors import listing

        require_replaceable(out, site)
        predicted = prediction.predict(
            site,
            cases,
            features,
            slides=slides,
            columns=named,
            release_name=release,
            progress=progress,
        )
        missing_list = save_predictions(predicted.table, predicted.missing, out)

    notices: dict[str, Sequence[str]] = {
        f"slide(s) have no features, and are listed in {missing_list}": list(
            predicted.missing["slide"]
        ),
        "patient(s) have no slide with features, and so no row": predicted.without_features,
        "patient(s) shaped this model, so no guarantee covers them": predicted.shaped_the_model,
        "patient(s) are another site's, so no guarantee covers them": predicted.from_other_sites,
    }
    for notice, names in notices.items():
        if names:
            warn(f"{len(names):,} {notice}: {listing(names, most=3)}.")
    reported = int((predicted.table["decision"] == "report").sum())
    if predicted.forgotten:
        warn(f"{predicted.forgotten:,} patient(s) have been forgotten here, and so have no row.")
    if predicted.suspended:
        warn("A drift alarm has suspended this release's guarantee. Run: sitecal site status")
    else:
        guarantee = predicted.release.manifest.calibration.guarantee
        say(guarantee.sentence)
        if guarantee.holds and guarantee.gate == "none":
            warn("This release has no domain check, so a case of another disease may be reported.")
        for caveat in predicted.caveats:
            warn(caveat)
    reasons = predicted.table["reason"][predicted.table["decision"] == "refer"].value_counts()
    why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items()) or "none"
    say(f"{reported:,} reported and {len(predicted.table) - reported:,} referred ({why}): {out}")
