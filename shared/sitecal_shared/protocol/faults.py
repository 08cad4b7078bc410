"""Why a site did not answer a step. The coordinator learns the code and nothing else."""

from enum import StrEnum

from sitecal_shared.errors import SitecalError


class Fault(StrEnum):
    UNAPPROVED = "unapproved"
    INPUT = "input"
    RESTARTED = "restarted"
    LOST = "lost"
    CHANGED = "changed"
    DISK = "disk"
    MALFORMED = "malformed"
    ORDER = "order"
    KEYS = "keys"
    MODEL = "model"
    COHORT = "cohort"
    REPEATED_SUM = "repeated-sum"
    NOT_FINITE = "not-finite"
    INTERNAL = "internal"


EXPLANATIONS = {
    Fault.UNAPPROVED: "has not approved this study with this roster; ask its operator",
    Fault.RESTARTED: "restarted in mid-study; if it keeps doing so, ask about its memory",
    Fault.LOST: "has lost its saved state of this study, as after a restore from a backup",
    Fault.CHANGED: "no longer has the data that it began with; restore them, or submit anew",
    Fault.DISK: "has a full disk; its operator must free some space",
    Fault.INPUT: "cannot use its settings, case table or features; its operator has the details",
    Fault.MALFORMED: "could not read the request; run one version of sitecal everywhere",
    Fault.ORDER: "got a step out of order or a second time, and refused it",
    Fault.KEYS: "could not verify the other sites' keys; compare the rosters",
    Fault.MODEL: "was sent another model than it approved; run one version of sitecal everywhere",
    Fault.COHORT: "does not join a sum over so few sites; add sites, or ask about its policy",
    Fault.REPEATED_SUM: (
        "has joined a nearly identical sum before; its operator can change more patients, or "
        "consent with --allow-changed-cohort"
    ),
    Fault.NOT_FINITE: "computed a value that is not finite; lower training.learning_rate",
    Fault.INTERNAL: "failed unexpectedly; its operator has the details",
}


class Refusal(SitecalError):
    """Raised at a site. The detail stays there."""

    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault
