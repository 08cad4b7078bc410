"""Importing this keeps Flower from calling home, installing packages or printing."""

import logging
import os

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)

from flwr.supercore.logger import FLOWER_LOGGER, console_handler  # reads the variables above

FLOWER_LOGGER.removeHandler(console_handler)
FLOWER_LOGGER.addHandler(logging.NullHandler())
FLOWER_LOGGER.setLevel(logging.WARNING)
