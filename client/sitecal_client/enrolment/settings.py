"""Writing site.toml, and changing it without losing the operator's comments."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from sitecal_client.folder import Policy, SiteFolder, SiteSettings
from sitecal_shared.settings_file import read_toml, validated
from sitecal_shared.storage.atomic import write_bytes

_NEW = """\
# This site's settings. A relative path starts at this folder.
version = 1
# As the coordinator enrolled it. Do not change it.
name = ""
# The case table, and the slides' features.
cases = ""
features = ""

[policy]
# The fewest sites in a sum. With two, each could work out the other's part.
smallest_cohort = 0
# Whether a study may go on without a site that it began with.
allow_changed_cohort = false
# The fewest patients behind any figure that the coordinator keeps.
smallest_cell = 0
# What may be shown under this site's name. Remove any that may not.
named_figures = []
# Fingerprints of rosters whose studies need no `sitecal site approve`.
approved_rosters = []
# Whether that extends to a study that publishes exact counts under this site's name.
approve_publications = false
# The parts of a publication table that this site gives. Remove any that it does not.
published_parts = []

[columns]
# Needed only where the table's names are not recognised, as in: label = "Diagnosis"

[words]
# This site's words for the study's classes, as in: "clear cell" = "CCRCC"

[monitoring]
# Nothing listens here unless it is set.
# metrics = "127.0.0.1:9465"
# health = "127.0.0.1:9466"
"""


def changed_settings(folder: SiteFolder, changes: Mapping[str, Any]) -> str:
    """The checked text of site.toml with `changes`, in which None removes a key."""
    path = folder.settings_file
    if path.exists():
        read_toml(path)  # for its limit and its messages
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    else:
        document = tomlkit.parse(_NEW)
        _merge(document, {"policy": Policy().model_dump(mode="json")})
        if "features" not in changes:
            del document["features"]
    _merge(document, changes)
    validated(SiteSettings, document.unwrap(), source=path)
    return document.as_string()


def save_settings(folder: SiteFolder, text: str) -> None:
    write_bytes(folder.settings_file, text.encode())


def _merge(table: Any, changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if value is None:
            table.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(table.get(key), Mapping):
            _merge(table[key], value)
        elif table.get(key) != value:
            table[key] = value
