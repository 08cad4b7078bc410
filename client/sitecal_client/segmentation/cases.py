"""A segmentation study's patients. One counts as labelled if their images have masks."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.segmentation.files import read_mask
from sitecal_client.segmentation.folder import WHERE, MaskFolder
from sitecal_client.slides.slide import BadSlide
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.study import Study

log = logging.getLogger("sitecal")


def site_regions(
    folder: SiteFolder, settings: SiteSettings, study: Study, frame: pd.DataFrame
) -> tuple[pd.DataFrame, MaskFolder]:
    """The case table with its labels filled in, and the folder that site.toml names."""
    given = settings.images or settings.features
    images = MaskFolder(folder.root / given if given else None, frame)
    return _labelled(frame, images, study), images


def annotated_folder(given: Path | pd.DataFrame, frame: pd.DataFrame, study: Study) -> MaskFolder:
    """For a simulation, which would otherwise find each fault site by site."""
    images = MaskFolder(given, frame)
    if (_labelled(frame, images, study)["label"] == "").all():
        cure = f"Add each {WHERE}."
        if (images.root.parent / "masks").is_dir():
            cure = f"Give the folder that holds both it and masks/: {images.root.parent}"
        raise SitecalError(f"No image in {images.description} has a mask. {cure}")
    found = images.match(list(frame["slide"])).found
    if full := [slide for slide in found if _is_full(images.mask(slide))]:
        log.warning("%s", full_masks_concern(full))
    return images


def full_masks_concern(slides: Sequence[str]) -> str:
    """No error, since an image may truly be all structure."""
    return (
        f"{len(slides):,} mask(s) mark every pixel as structure: {listing(slides, 10)}. If their "
        "background is coloured, export them with 0, black or nothing for it."
    )


def _is_full(mask: Path | None) -> bool:
    with suppress(BadSlide):  # storing the images names every fault
        return mask is not None and bool(read_mask(mask).all())
    return False


def _labelled(frame: pd.DataFrame, images: MaskFolder, study: Study) -> pd.DataFrame:
    found = images.require_some(list(frame["slide"])).found
    images.require_masks(found)
    present = frame[frame["slide"].isin(found)]
    annotated = present["slide"].map(images.mask).notna().groupby(present["patient"]).mean()
    if len(mixed := annotated.index[annotated.between(0, 1, inclusive="neither")]):
        raise SitecalError(
            f"Only some images of {listing(mixed)} have masks. Add the others' masks, or leave "
            "those images out of the case table."
        )
    labelled = frame["patient"].isin(annotated.index[annotated > 0])
    return frame.assign(label=np.where(labelled, study.classes[1], ""))
