"""How often the service looks, asks and tries again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pace:
    look_s: float = 0.5  # at the queue, and at who is online
    offer_s: float = 3  # between offers to a site that has not approved
    answer_s: float = 10  # for an answer to an offer
    drift_s: float = 300  # between questions to a site about drift
    disk_s: float = 5  # between attempts to write to a full disk
    # Each retry adds entries to the ledger of every site that it reaches.
    first_retry_s: float = 30
    longest_retry_s: float = 4 * 3600

    def retry_s(self, failures: int) -> float:
        """The pause after so many failures in a row."""
        return min(self.first_retry_s * 2.0 ** min(failures - 1, 32), self.longest_retry_s)
