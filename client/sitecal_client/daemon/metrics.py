"""The daemon's Prometheus metrics. No label or value is about one patient."""

import shutil

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from sitecal_client.approvals import Approvals
from sitecal_client.daily.metrics import DailyCollector
from sitecal_client.folder import SiteFolder
from sitecal_client.site import Answered
from sitecal_shared.protocol.faults import Fault

STEP_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)


class SiteMetrics:
    def __init__(self, folder: SiteFolder) -> None:
        self.registry = registry = CollectorRegistry()

        def gauge(name: str, about: str) -> Gauge:
            return Gauge(name, about, namespace="sitecal", registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, namespace="sitecal", registry=registry)

        self.connected = gauge("connected", "1 if the last call to the coordinator succeeded.")
        self.tls_expiry = gauge(
            "tls_expiry_timestamp_seconds", "When the coordinator's TLS certificate expires."
        )
        self.tls_expiry.set(float("nan"))  # until it is known; zero would read as long expired
        pending = gauge("approvals_pending", "Studies that await this site's operator.")
        pending.set_function(lambda: len(Approvals(folder).pending()))
        free = gauge("disk_free_bytes", "Free space on the disk of the site's folder.")
        free.set_function(lambda: shutil.disk_usage(folder.root).free)
        self._steps = counter("steps", "Requests answered.", "step")
        self._faults = counter("faults", "Requests answered with a fault.", "fault")
        self._sent = counter("sent_bytes", "Bytes of answers to the coordinator.")
        self._seconds = Histogram(
            "sitecal_step_duration_seconds",
            "Time spent on a request.",
            ["step"],
            buckets=STEP_SECONDS,
            registry=registry,
        )
        for fault in Fault:
            self._faults.labels(fault)  # so that the first of each kind shows as an increase
        registry.register(DailyCollector(folder))
        ProcessCollector(registry=registry)

    def count(self, answered: Answered) -> None:
        self._steps.labels(answered.step).inc()
        self._seconds.labels(answered.step).observe(answered.seconds)
        self._sent.inc(answered.size_bytes)
        if answered.fault:
            self._faults.labels(answered.fault).inc()
