"""Masks for a table of new images. Each is read, drawn and written before the next."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from sitecal_client.cases.columns import Columns
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import SiteFolder
from sitecal_client.release.new_cases import read_new_cases, uncovered_patients
from sitecal_client.release.new_slides import Progress
from sitecal_client.release.predictions import require_replaceable, save_predictions
from sitecal_client.release.release import load_release
from sitecal_client.segmentation.files import read_image
from sitecal_client.segmentation.folder import MaskFolder
from sitecal_client.segmentation.pictures import save_pictures
from sitecal_client.segmentation.scoring import drawer
from sitecal_client.slides.slide import BadSlide
from sitecal_shared.conformal.masks import MaskCalibration
from sitecal_shared.errors import SitecalError

FIRST_COLUMNS = b"site,patient,slide,split,guaranteed,"


@dataclass(frozen=True)
class Drawn:
    table: pd.DataFrame  # a row for each image
    folder: Path  # a folder in it for each image
    missing: pd.DataFrame  # the patient, slide and reason of each image without a row
    missing_list: Path
    calibration: MaskCalibration
    forgotten: int  # patients


def predict_masks(
    folder: SiteFolder,
    cases: Path | pd.DataFrame,
    images: Path | None,
    out: Path,
    *,
    slides: Path | pd.DataFrame | None = None,
    columns: Columns = Columns(),  # noqa: B008 (immutable)
    release_name: str | None = None,
    progress: Progress = lambda doing, done: None,
) -> Drawn:
    """The table goes to `out`, and the pictures to a new folder of that name, less its ending."""
    pictures = _new_folder(out, folder)
    release = load_release(folder, release_name)
    manifest, calibration = release.manifest, release.manifest.calibration
    assert isinstance(calibration, MaskCalibration)
    given = read_new_cases(cases, slides, columns, folder.settings(), manifest.study)
    frame = Forgotten(folder).removed_from(given)
    if frame.empty:
        raise SitecalError("This site has forgotten every patient in the table. Give others.")
    found = MaskFolder(images, frame)
    faults = dict.fromkeys(found.require_some(list(frame["slide"])).missing, "it has no file.")
    usage = uncovered_patients(folder, manifest, frame, list(frame["patient"]))
    guaranteed = calibration.holds & ~(usage["shaped"] | usage["elsewhere"])
    listed = frame[["patient", "slide"]].assign(
        split=usage["split"].to_numpy(), guaranteed=guaranteed.to_numpy()
    )
    draw, rows = drawer(release.pipeline), []
    for number, row in enumerate(listed[~listed["slide"].isin(faults)].to_dict("records")):
        progress("Drawing masks", number / len(listed))
        source = found.source(row["slide"])
        try:
            image = read_image(source)
            maps = draw(image)
        except BadSlide as fault:
            faults[row["slide"]] = str(fault)
            continue
        mask, name = maps.mask(calibration), source.path.relative_to(found.root)
        about = {"guaranteed": row["guaranteed"], "release": release.name}
        save_pictures(pictures / name, image, maps, mask, manifest.study.classes[1], about)
        rows.append(
            {
                "site": manifest.site,
                **{str(column): value for column, value in row.items()},
                "share_masked": mask.mean(),
                **{part: maps.mean(part) for part in ("epistemic", "aleatoric")},
                "folder": (pictures.name / name).as_posix(),
                "release": release.name,
            }
        )
    if not rows:
        reasons = [f"\n  {slide}: {fault}" for slide, fault in faults.items()]
        raise SitecalError(f"No image could be read.{''.join(reasons[:5])}")
    table, missing = (
        pd.DataFrame(rows),
        frame.loc[frame["slide"].isin(faults), ["patient", "slide"]],
    )
    missing = missing.assign(reason=missing["slide"].map(faults))
    forgotten = given["patient"].nunique() - frame["patient"].nunique()
    missing_list = save_predictions(table, missing, out)
    return Drawn(table, pictures, missing, missing_list, calibration, forgotten)


def _new_folder(out: Path, folder: SiteFolder) -> Path:
    """Masks of two runs must never be mixed."""
    require_replaceable(out, folder, FIRST_COLUMNS)
    if not out.suffix:
        raise SitecalError(f"--out names the table of images. Give it an ending: {out}.csv")
    pictures = out.with_suffix("")
    if pictures.exists() and (pictures.is_file() or any(pictures.iterdir())):
        raise SitecalError(
            f"The masks would go to {pictures}, which exists. Remove it, or change --out."
        )
    return pictures
