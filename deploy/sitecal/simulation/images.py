"""Patches or slides given to a simulation whose model reads pixels."""

from collections.abc import Mapping

import pandas as pd

from sitecal_client.cases.reading import GivenTable
from sitecal_client.embedding.recipe import Setup
from sitecal_client.pixels.folder import open_images
from sitecal_client.segmentation.cases import annotated_folder
from sitecal_client.slides.folder import SlideFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study


def as_images(
    given: GivenTable,
    encoder: object,
    embedding: Mapping[str, object],
    study: Study,
    cases: pd.DataFrame,
) -> tuple[SlideFolder, Setup]:
    if encoder is not None:
        raise SitecalError(
            "This study's model reads pixels with its own backbone, so nothing is embedded. "
            "Leave out --encoder."
        )
    images = annotated_folder(given, cases, study) if study.model.segments else open_images(given)
    return images, validated(Setup, embedding, source="the embedding options")
