"""The one word that a coordinator may hear about a site's daily work."""

from sqlalchemy import select

from sitecal_client.approvals import Offered
from sitecal_client.daily.drift import suspending_alarm
from sitecal_client.daily.store import Store, database_file
from sitecal_client.daily.tables import progress
from sitecal_client.folder import SiteFolder
from sitecal_client.release.manifest import current_name, load_manifest
from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.roles import DriftStatus


def drift_status(folder: SiteFolder, offered: Offered) -> DriftStatus:
    """It does not depend on whether any patient has come, or it would date the first."""
    settings = folder.settings()
    if offered.approval is not Approval.APPROVED or "drift" not in settings.policy.named_figures:
        return DriftStatus.WITHHELD
    if not (current_name(folder) and database_file(folder).exists()):
        return DriftStatus.NOT_MONITORED
    manifest = load_manifest(folder)
    if manifest.study_id != offered.proposal.id:
        return DriftStatus.NOT_MONITORED
    with Store(folder).reading() as connection:
        if suspending_alarm(connection, manifest):
            return DriftStatus.ALARM
        looked, problem = connection.execute(
            select(progress.c.last_success, progress.c.problem)
        ).one()
    # The silence of a watcher that is failing is no comfort.
    watching = settings.watch and looked and not problem
    return DriftStatus.NO_ALARM if watching else DriftStatus.NOT_MONITORED
