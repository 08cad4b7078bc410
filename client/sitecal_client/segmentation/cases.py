"""A segmentation study's patients. One counts as labelled if their images have masks."""

from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.segmentation.folder import WHERE, MaskFolder
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.study import Study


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
        raise SitecalError(f"No image in {images.description} has a mask. Add each {WHERE}.")
    return images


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
