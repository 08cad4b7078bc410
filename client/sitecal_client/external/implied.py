"""The study that a site without features is checked against, until it is offered one."""

from sitecal_client.cases.probabilities import read_probabilities
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study


def implied_study(folder: SiteFolder, settings: SiteSettings) -> Study | None:
    """Of the first model that it declares, with the classes of that model's probabilities."""
    if settings.features or not settings.external:
        return None
    model = settings.external[0]
    path = folder.root / (model.probabilities or settings.cases)
    columns = model.columns if model.probabilities else settings.columns
    found = read_probabilities(
        path, columns=columns, named=model.class_columns, groups=(), need_labels=False
    )
    locked = {"name": model.name, "version": model.version}
    written = {"classes": found.classes, "model": {"head": "external", "locked": locked}}
    return validated(Study, written, source=path)
