"""The coordinator's Prometheus metrics. They name sites and studies, and nothing of a patient."""

from collections import Counter as Tally
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sitecal_server.enrolment.expiry import tls_expiry
from sitecal_server.link.link import Link
from sitecal_server.link.superlink import SuperLink
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.status import status
from sitecal_server.service.views import Reason, Status
from sitecal_server.store.records import OPEN, State

ROUND_BUCKETS_S = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)


class Counters:
    """Since the service started."""

    def __init__(self) -> None:
        self.rounds = Counter("sitecal_rounds", "Training rounds finished.", registry=None)
        self.round_duration = Histogram(
            "sitecal_round_duration_seconds",
            "From a round's request to its sum, waiting included.",
            buckets=ROUND_BUCKETS_S,
            registry=None,
        )
        self.bytes = Counter(
            "sitecal_bytes", "Requests sent and answers received.", ["direction"], registry=None
        )
        self.sent, self.received = self.bytes.labels("sent"), self.bytes.labels("received")

    def count_round(self, seconds: float) -> None:
        self.rounds.inc()
        self.round_duration.observe(seconds)


@dataclass(frozen=True)
class MeteredLink:
    link: Link
    counters: Counters

    def exchange(self, requests: Mapping[str, bytes], *, reply_limit: int) -> Mapping[str, bytes]:
        self.counters.sent.inc(sum(map(len, requests.values())))
        replies = self.link.exchange(requests, reply_limit=reply_limit)
        self.counters.received.inc(sum(map(len, replies.values())))
        return replies


def metrics_registry(
    coordinator: Coordinator, superlink: SuperLink, counters: Counters
) -> CollectorRegistry:
    registry = CollectorRegistry()
    gauges = _Gauges(coordinator, superlink)
    for collector in (gauges, counters.rounds, counters.round_duration, counters.bytes):
        registry.register(collector)
    return registry


class _Gauges(Collector):
    """Read at each scrape, so that a series ends when its site or study does."""

    def __init__(self, coordinator: Coordinator, superlink: SuperLink) -> None:
        self._coordinator, self._superlink = coordinator, superlink

    def collect(self) -> Iterator[Metric]:
        now = status(self._coordinator)
        yield from self._sites(now)
        yield from _studies(now)
        yield GaugeMetricFamily(
            "sitecal_tls_expiry_timestamp_seconds",
            "When the coordinator's TLS certificate expires.",
            value=tls_expiry(self._coordinator.folder).timestamp(),
        )

    def _sites(self, now: Status) -> Iterator[Metric]:
        present = GaugeMetricFamily(
            "sitecal_site_present", "Whether an enrolled site is online.", labels=["site"]
        )
        last_seen = GaugeMetricFamily(
            "sitecal_site_last_seen_timestamp_seconds",
            "When a site was last heard from.",
            labels=["site"],
        )
        # From the port itself: on a full disk, the database falls behind.
        online, heard = set(self._superlink.present()), self._superlink.last_seen()
        for site in now.sites:
            if site.enrolment == "active":
                present.add_metric([site.name], site.name in online)
                if seen := heard.get(site.name, site.last_seen):
                    last_seen.add_metric([site.name], seen.timestamp())
        yield from (present, last_seen)


def _studies(now: Status) -> Iterator[Metric]:
    waiting = GaugeMetricFamily(
        "sitecal_study_waiting_for", "1 for each site holding a study up.", labels=["study", "site"]
    )
    rounds = GaugeMetricFamily(
        "sitecal_study_round", "Rounds that an unfinished study has done.", labels=["study"]
    )
    states = GaugeMetricFamily(
        "sitecal_studies", "Studies, and open admissions, in each state.", labels=["state"]
    )
    tally: Tally[State] = Tally()
    for study in now.studies:
        if study.state in OPEN:
            rounds.add_metric([study.id], study.rounds_done)
        for entry in (study, *(a for a in study.admissions if a.state in OPEN)):
            tally[entry.state] += 1
            for holdup in entry.waiting_for:
                if holdup.reason is not Reason.UNASKED:
                    waiting.add_metric([study.id, holdup.site], 1)
    for state in State:
        states.add_metric([state], tally[state])
    yield from (waiting, rounds, states)
