"""The task that a source of patients calls for."""

from sitecal_client.patients import Patients
from sitecal_client.segmentation.task import MaskTask
from sitecal_client.sources import Images, Regions
from sitecal_client.training.bag_task import BagTask
from sitecal_client.training.task import Standardiser, Task
from sitecal_shared.settings.images import AugmentationSettings
from sitecal_shared.settings.model import ModelSettings


def task_for(
    patients: Patients,
    standardiser: Standardiser,
    *,
    model: ModelSettings,
    classes: int,
    training_patients: int = 1,
    augmentation: AugmentationSettings | None = None,
) -> Task:
    """Only training needs the last two."""
    source = patients.source
    if isinstance(source, Regions):
        return MaskTask(
            source.store,
            source.rows,
            model=model,
            training_patients=training_patients,
            augmentation=augmentation,
        )
    if isinstance(source, Images):
        from sitecal_client.pixels.task import TileTask  # timm takes seconds to import

        return TileTask(
            source.store,
            source.rows,
            model=model,
            classes=classes,
            training_patients=training_patients,
            augmentation=augmentation,
        )
    return BagTask(
        patients.store,
        patients.bags,
        standardiser,
        model=model,
        classes=classes,
        training_patients=training_patients,
    )
