"""A model that another tool made, and that no study changes."""

from sitecal_shared.settings.base import Name, Settings


class LockedModel(Settings):
    name: Name
    version: Name  # or a checksum

    def __str__(self) -> str:
        return f"{self.name}, version {self.version}"
