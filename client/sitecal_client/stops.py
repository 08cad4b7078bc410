"""Why a study has stopped at this site, for its operator. No reason names a patient."""

from contextlib import suppress
from pathlib import Path

from sitecal_client.approvals import Approvals, Offered
from sitecal_client.folder import SiteFolder
from sitecal_shared.protocol.faults import EXPLANATIONS, Fault
from sitecal_shared.protocol.proposal import Approval, Proposal
from sitecal_shared.storage.atomic import write_bytes


def note_stop(folder: SiteFolder, proposal: Proposal, fault: Fault, detail: str) -> None:
    offered = Approvals(folder).path(proposal).exists()
    if offered and fault not in (Fault.RESTARTED, Fault.UNAPPROVED):
        if fault is not Fault.REPEATED_SUM:
            cause = EXPLANATIONS[fault].partition(";")[0]  # the rest is advice to a coordinator
            detail = f"This site {cause}. See {folder.last_error.name}."
        write_bytes(_note(folder, proposal), detail.encode())


def clear_stop(folder: SiteFolder, proposal: Proposal) -> None:
    _note(folder, proposal).unlink(missing_ok=True)


def why_stopped(folder: SiteFolder, offered: Offered) -> str | None:
    if offered.approval is Approval.APPROVED:
        with suppress(FileNotFoundError):
            return _note(folder, offered.proposal).read_text(encoding="utf-8")
    return None


def _note(folder: SiteFolder, proposal: Proposal) -> Path:
    return Approvals(folder).path(proposal).with_suffix(".stopped")
