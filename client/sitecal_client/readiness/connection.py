"""Checks of the way to the coordinator. They send a signed, empty call, and nothing else."""

from datetime import UTC, datetime

from sitecal_client.daemon.housekeeping import TLS_NOTICE
from sitecal_client.readiness.finding import Finding, Status, failed, ok, warning
from sitecal_client.readiness.inputs import Inputs

# Flower refuses a signature from further ahead or behind than this.
MOST_FAST_S, MOST_SLOW_S = 5, 305
# More than the measurement's own error, and more than NTP ever leaves.
DRIFTING_S = 2

_NOT_ENROLLED = Finding(Status.SKIPPED, "There is no coordinator to ask.")


def check_connection(inputs: Inputs) -> Finding:
    coordinator, reached = inputs.settings().coordinator, inputs.probe()
    if coordinator is None or reached is None:
        return warning(
            "This site has no coordinator, so it can predict but joins no study. Ask for an "
            "invitation, and run: sitecal site join"
        )
    answered = f"{coordinator.address} answers in {reached.round_trip_s * 1000:,.0f} ms"
    if not reached.key_accepted:
        return failed(
            f"{answered}, but does not know this site's key: it was revoked or replaced. Ask for "
            "a new invitation, and run: sitecal site join"
        )
    return ok(f"{answered}, and knows this site's key.")


def check_clock(inputs: Inputs) -> Finding:
    if (reached := inputs.probe()) is None:
        return _NOT_ENROLLED
    offset_s = reached.clock_offset_s
    if abs(offset_s) < DRIFTING_S:
        return ok(f"Within {DRIFTING_S} s of the coordinator's.")
    way, most_s = ("ahead of", MOST_FAST_S) if offset_s > 0 else ("behind", MOST_SLOW_S)
    text = (
        f"{abs(offset_s):,.0f} s {way} the coordinator's, which refuses calls beyond {most_s} s. "
        "Set both clocks by NTP, as with: timedatectl set-ntp true"
    )
    return failed(text) if abs(offset_s) > most_s else warning(text)


def check_tls(inputs: Inputs) -> Finding:
    """A certificate that has already expired fails the connection itself."""
    if (reached := inputs.probe()) is None:
        return _NOT_ENROLLED
    lasts = f"The coordinator's certificate lasts until {reached.tls_expires:%Y-%m-%d}."
    if reached.tls_expires - datetime.now(UTC) < TLS_NOTICE:
        return warning(f"{lasts} Ask its operator to run: sitecal coordinator renew")
    return ok(lasts)
