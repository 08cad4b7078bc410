"""Federated pathology models, with a conformal guarantee for each hospital."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sitecal.calibration.classifier import ConformalClassifier
    from sitecal.calibration.planning import plan
    from sitecal.calibration.run import Calibrated, calibrate
    from sitecal.simulation.run import Simulation, simulate
    from sitecal.validation.run import Validation, revalidate, validate
    from sitecal_client.cases.columns import Columns
    from sitecal_shared.errors import SitecalError
    from sitecal_shared.study import Study

__all__ = [
    "Calibrated",
    "Columns",
    "ConformalClassifier",
    "Simulation",
    "SitecalError",
    "Study",
    "Validation",
    "calibrate",
    "plan",
    "revalidate",
    "simulate",
    "validate",
]

# Imported on first use, so that the command starts at once.
_HOMES = {
    "Calibrated": "sitecal.calibration.run",
    "Columns": "sitecal_client.cases.columns",
    "ConformalClassifier": "sitecal.calibration.classifier",
    "Simulation": "sitecal.simulation.run",
    "SitecalError": "sitecal_shared.errors",
    "Study": "sitecal_shared.study",
    "Validation": "sitecal.validation.run",
    "calibrate": "sitecal.calibration.run",
    "plan": "sitecal.calibration.planning",
    "revalidate": "sitecal.validation.run",
    "simulate": "sitecal.simulation.run",
    "validate": "sitecal.validation.run",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'sitecal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
