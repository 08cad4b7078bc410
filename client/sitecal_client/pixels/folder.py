"""Opening the folder of patches or slides that a study of pixels reads."""

from pathlib import Path
from typing import TYPE_CHECKING

from sitecal_client.bags.folder import has_feature_files
from sitecal_client.segmentation.folder import AnnotatedFolder
from sitecal_shared.errors import SitecalError

if TYPE_CHECKING:
    import pandas as pd


def open_images(given: "Path | pd.DataFrame") -> AnnotatedFolder:
    if not isinstance(given, Path) or not given.is_dir():
        what = f"{given} is no folder" if isinstance(given, Path) else "was given a table"
        raise SitecalError(
            f"This study's model reads pixels, and {what}. Give a folder of patches or slides."
        )
    # The pictures beside features are masks, and no patches.
    images = AnnotatedFolder(given, whole_only=has_feature_files(given))
    if not images.stamps:
        raise SitecalError(
            f"This study's model reads pixels, and {given} holds no patches or slides. Give their "
            "folder: as --features or, at a site, as `images` in site.toml."
        )
    return images
