"""Every check, in the order in which it is shown."""

from collections.abc import Callable, Iterator

from sitecal_client.folder import SiteFolder
from sitecal_client.readiness import connection, data, images, machine
from sitecal_client.readiness.finding import Finding, Status, failed
from sitecal_client.readiness.inputs import AlreadyReported, Inputs
from sitecal_client.readiness.outlook import check_guarantee
from sitecal_client.readiness.sums import check_sums
from sitecal_shared.errors import SitecalError

# The first check to need an input reports its fault, so each input's own check comes first.
CHECKS: dict[str, Callable[[Inputs], Finding]] = {
    "Settings": data.check_settings,
    "Study": data.check_study,
    "Case table": data.check_table,
    "Features": data.check_features,
    "Extraction": data.check_extraction,
    "Disk": data.check_disk,
    "GPU": machine.check_gpu,
    "Connection": connection.check_connection,
    "Clock": connection.check_clock,
    "TLS": connection.check_tls,
    "Secrets": machine.check_secrets,
    "Ledger": machine.check_ledger,
    "Guarantee": check_guarantee,
}
_OF_EMBEDDINGS = ("Features", "Extraction", "Disk", "GPU")
# What takes their place where the study reads pixels.
_OF_PIXELS: dict[str, dict[str, Callable[[Inputs], Finding]]] = {
    "Features": {"Images": images.check_images},
    "Extraction": {"Backbone": images.check_backbone},
    "Disk": {},
}


def _checks(inputs: Inputs) -> Iterator[tuple[str, Callable[[Inputs], Finding]]]:
    """The study is read by its own check, before any that an external model has no use for."""
    for subject, check in CHECKS.items():
        if subject == "Guarantee" and inputs.model_settings().segments:
            yield subject, images.check_mask_guarantee
        elif subject in _OF_PIXELS and inputs.model_settings().backbone:
            yield from _OF_PIXELS[subject].items()
        elif subject not in _OF_EMBEDDINGS or not inputs.model_settings().locked:
            yield subject, check
        elif subject == "Features":
            yield "Probabilities", data.check_probabilities
    if inputs.folder.sums.exists() and not inputs.late:
        yield "Earlier sums", check_sums


def check_site(folder: SiteFolder, study: str | None = None) -> Iterator[tuple[str, Finding]]:
    """Each finding as soon as it is known. No failure stops a later check."""
    if not folder.settings_file.exists():
        folder.settings()  # says that this is no site's folder, which leaves nothing to check
    inputs = Inputs(folder, study)
    for subject, check in _checks(inputs):
        try:
            finding = check(inputs)
        except AlreadyReported as cause:
            finding = Finding(Status.SKIPPED, f"Mend {cause} first.")
        except SitecalError as error:
            finding = failed(str(error))
        except OSError as error:
            finding = failed(f"{error}. Check the path and its permissions.")
        except Exception as error:
            finding = failed(f"The check itself broke, with {error!r}. Please report this.")
        yield subject, finding
