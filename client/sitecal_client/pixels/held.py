"""The images that a site's release was made on, for its figures."""

from pathlib import Path

import numpy as np

from sitecal_client.cases.cohort import build_cohort
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import Patients, gather_patients, site_cases, site_input
from sitecal_client.pixels.pictures import examples, saliency_png, stains_png
from sitecal_client.release.release import Release
from sitecal_client.release.usage import load_usage
from sitecal_client.segmentation.folder import AnnotatedFolder
from sitecal_client.segmentation.tile_masks import tile_mask
from sitecal_client.sources import Images
from sitecal_client.training.patient_slides import PatientSlides
from sitecal_shared.arrays import Flags, Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import write_bytes


def held_images(folder: SiteFolder, release: Release) -> tuple[Patients, Ints]:
    """The site's patients, and a few to show: if possible, ones who did not shape the model."""
    study, settings = release.manifest.study, folder.settings()
    if study.model.backbone is None:
        raise SitecalError("This release reads no pixels, so it has no such figures.")
    if study.model.segments:
        raise SitecalError("This release draws masks. For its figures, run: sitecal site predict")
    with folder.lock():  # so that no erasure is undone
        patients = gather_patients(
            build_cohort(site_cases(folder, settings, study), study, words=settings.words),
            site_input(folder, settings, study.model),
            settings,
            store_folder=folder.bags,
            model=study.model,
        )
    rows = np.arange(len(patients.cohort))
    usage = load_usage(folder.usage(release.manifest.pipeline_sha256), patients.ids(rows))
    fresh = rows[~usage["shaped"].to_numpy(np.bool_)]
    return patients, examples(patients.cohort.labels, fresh if len(fresh) else rows)


def true_masks(
    folder: SiteFolder, release: Release, patients: Patients, rows: Ints
) -> list[Flags | None]:
    """Of the tiles that `example_tiles` picks, where the site's folder holds them."""
    model, source = release.pipeline.model, patients.source
    images = site_input(folder, folder.settings(), model)
    assert model.backbone and isinstance(images, AnnotatedFolder) and isinstance(source, Images)
    slides = PatientSlides(source.rows)
    places = slides.places[slides.one_each(rows, np.random.default_rng(0))]
    return [tile_mask(images, source.store.slides[at], crop=model.backbone.crop) for at in places]


def write_figures(folder: SiteFolder, release: Release, out: Path) -> list[Path]:
    patients, shown = held_images(folder, release)
    pipeline, own = release.pipeline, {release.manifest.site: patients.means}
    figures = {out / "stains.png": stains_png(own, federation=pipeline.mean)}
    masks = true_masks(folder, release, patients, shown)
    figures[out / "grad-cam.png"] = saliency_png(pipeline, patients, shown, masks)
    for path, content in figures.items():
        write_bytes(path, content)
    return list(figures)
