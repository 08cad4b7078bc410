"""Daily use as Prometheus metrics. None is about one patient."""

import logging
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from sitecal_client.daily.drift import drift_state, suspending_alarm
from sitecal_client.daily.status import workload
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import Decision, cases, predicted_cases, predictions
from sitecal_client.folder import SiteFolder
from sitecal_client.release.manifest import load_manifest, release_names
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.errors import SitecalError

log = logging.getLogger(__name__)


class DailyCollector(Collector):
    """A site that has no release yet gives no metric of drift or guarantee."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder, self._store = folder, Store(folder)

    def collect(self) -> Iterator[Metric]:
        holds = False
        try:
            yield from self._work()
            if not release_names(self._folder):
                return
            manifest = load_manifest(self._folder)
            with self._store.reading() as connection:
                _, statistic = drift_state(connection, manifest.series)
                alarmed = suspending_alarm(connection, manifest) is not None
            yield _gauge("drift_statistic", "The drift martingale; it alarms at 100.", statistic)
            yield _gauge("drift_alarm", "1 while drift suspends the current release.", alarmed)
            holds = manifest.calibration.guarantee.holds and not alarmed
        except (SitecalError, OSError):  # the site's other metrics must still be served
            log.warning("Cannot measure daily use. For the cause, run: sitecal site status")
        yield _gauge("guarantee_holds", "1 while the current release reports labels.", holds)

    def _work(self) -> Iterator[Metric]:
        work = workload(self._store)
        with self._store.reading() as connection:
            hidden_reports = connection.execute(
                select(func.count())
                .select_from(predicted_cases)
                .where(cases.c.decision == Decision.AUDIT, predictions.c.reason == Reason.SINGLE)
            ).scalar_one()
        reports = work.cases[Decision.REPORT] + hidden_reports
        referrals = work.cases[Decision.REFER] + work.cases[Decision.AUDIT] - hidden_reports
        by_decision = {"report": reports, "refer": referrals}
        yield _gauges(
            "predictions", "Patients with a standing prediction.", "decision", by_decision
        )
        by_cause = {str(cause): count for cause, count in work.unprocessed_slides.items()}
        yield _gauges("unprocessed_slides", "Slides that are not predicted.", "cause", by_cause)
        yield CounterMetricFamily("sitecal_tiles_scored", "Tiles predicted.", work.tiles_scored)
        yield _gauge("audits_pending", "Patients who await a diagnosis.", work.audits_pending)
        if self._folder.settings().watch and release_names(self._folder):
            yield _gauge(
                "watch_last_success_timestamp_seconds",
                "When the watcher last finished a pass; 0 if it never has.",
                work.last_success.timestamp() if work.last_success else 0,
            )


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"sitecal_{name}", about, value=float(value))


def _gauges(name: str, about: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"sitecal_{name}", about, labels=[label])
    for word, value in values.items():
        family.add_metric([word], value)
    return family
