"""Can this site reach its coordinator? Asking changes nothing on either side."""

import time
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from sitecal_client.enrolment.record import coordinator_address
from sitecal_client.folder import SiteFolder
from sitecal_shared.identity.channel import Unreachable
from sitecal_shared.protocol.flower.node import Node


@dataclass(frozen=True)
class Probe:
    round_trip_s: float
    clock_offset_s: float  # positive if this machine is ahead; good to about half a second
    tls_expires: datetime
    key_accepted: bool  # the key is enrolled, whatever the clock says


def probe(folder: SiteFolder) -> Probe:
    address = coordinator_address(folder)
    with closing(Node(address, folder.ca_certificate, folder.node_key)) as node:
        try:
            node.probe()  # opens the connection, so that the next call times one round trip
            start = time.perf_counter()
            accepted, offset_s = node.probe()
            round_trip_s = time.perf_counter() - start
        except Unreachable as cause:
            raise cause.explained(address) from cause
        return Probe(round_trip_s, offset_s, node.channel.certificate_expiry(), accepted)
