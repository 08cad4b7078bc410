"""The images that a site's release was made on, for its figures."""

from pathlib import Path

import numpy as np

from sitecal_client.bags.source import FeatureSource
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import Patients, gather_patients, site_cases, site_input
from sitecal_client.pixels.pictures import examples, saliency_png, stains_png
from sitecal_client.release.release import Release
from sitecal_client.release.usage import load_usage
from sitecal_shared.arrays import Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import write_bytes


def held_images(
    folder: SiteFolder, release: Release, images: FeatureSource | None = None
) -> tuple[Patients, Ints]:
    """The site's patients, and a few to show: ones who did not shape the model, if there are any."""
    study, settings = release.manifest.study, folder.settings()
    if study.model.backbone is None:
        raise SitecalError("This release reads no pixels, so it has no such figures.")
    patients = gather_patients(
        build_cohort(site_cases(folder, settings, study), study, words=settings.words),
        images or site_input(folder, settings, study.model),
        settings,
        store_folder=folder.bags,
        model=study.model,
    )
    rows = np.arange(len(patients.cohort))
    usage = load_usage(folder.usage(release.manifest.pipeline_sha256), patients.ids(rows))
    fresh = rows[~usage["shaped"].to_numpy(np.bool_)]
    return patients, examples(patients.cohort.labels, fresh if len(fresh) else rows)


def write_figures(folder: SiteFolder, release: Release, out: Path) -> list[Path]:
    patients, shown = held_images(folder, release)
    pipeline, own = release.pipeline, {release.manifest.site: patients.means}
    figures = {out / "stains.png": stains_png(own, federation=pipeline.mean)}
    if pipeline.model.head == "tile":
        figures[out / "grad-cam.png"] = saliency_png(pipeline, patients, shown)
    for path, content in figures.items():
        write_bytes(path, content)
    return list(figures)
