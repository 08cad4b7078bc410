"""What `sitecal site predict` says of a release that draws masks."""

from pathlib import Path
from typing import TYPE_CHECKING

from sitecal.cli.console import say, warn
from sitecal_shared.errors import listing

if TYPE_CHECKING:
    from sitecal_client.segmentation.predict import Drawn

NEARLY_ALL = 0.95  # of an image's pixels


def say_drawn(drawn: "Drawn", out: Path) -> None:
    from sitecal_shared.conformal.masks import NO_DOMAIN_CHECK

    if len(drawn.missing):
        warn(
            f"{len(drawn.missing):,} image(s) have no mask, and are listed with the reason in "
            f"{drawn.missing_list}: {listing(drawn.missing['slide'], most=3)}."
        )
    if drawn.forgotten:
        warn(f"{drawn.forgotten:,} patient(s) have been forgotten here, and so have no row.")
    uncovered = drawn.table["patient"][~drawn.table["guaranteed"]].unique()
    if drawn.calibration.holds and len(uncovered):
        warn(
            f"{len(uncovered):,} patient(s) shaped this model or are another site's, so no "
            f"guarantee covers them: {listing(uncovered, most=3)}."
        )
    if filled := int((drawn.table["share_masked"] >= NEARLY_ALL).sum()):
        cure = "Calibrate on more patients, raise calibration.alpha or train for longer."
        warn(
            f"The mask covers nearly all of {filled:,} of {len(drawn.table):,} image(s), and so "
            f"says little. {cure if drawn.calibration.holds else 'Look at their previews.'}"
        )
    say(f"{drawn.calibration.sentence} {NO_DOMAIN_CHECK}")
    say(f"Masks and maps of {len(drawn.table):,} image(s) are in {drawn.folder}, listed in {out}")
