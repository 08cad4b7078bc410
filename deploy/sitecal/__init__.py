"""Federated pathology models, with a conformal guarantee for each hospital."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sitecal.simulation.run import Simulation, simulate
    from sitecal_client.cases.columns import Columns
    from sitecal_shared.errors import SitecalError
    from sitecal_shared.study import Study

__all__ = ["Columns", "Simulation", "SitecalError", "Study", "simulate"]

# Imported on first use, so that the command starts at once.
_HOMES = {
    "Columns": "sitecal_client.cases.columns",
    "Simulation": "sitecal.simulation.run",
    "SitecalError": "sitecal_shared.errors",
    "Study": "sitecal_shared.study",
    "simulate": "sitecal.simulation.run",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'sitecal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
