"""What calibrating at a site gives, whether its model names diagnoses or draws masks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sitecal_client.release.release import Release
from sitecal_shared.conformal.calibration import Calibration
from sitecal_shared.conformal.masks import MaskCalibration
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.membership import Holding


@dataclass(frozen=True)
class Decided:
    calibration: Calibration | MaskCalibration
    tables: dict[Holding, Totals]  # that sites sum
    measured: dict[str, Any]  # fields of `SiteResults`
    predictions: Callable[[Release], pd.DataFrame]
