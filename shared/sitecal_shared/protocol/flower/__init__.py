"""The one adapter to Flower. Nothing else imports `flwr`."""

from sitecal_shared.protocol.flower import offline as offline  # before any import of flwr
