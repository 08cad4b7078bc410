"""Daily use as Prometheus metrics. None is about one patient."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sitecal_client.folder import SiteFolder
from sitecal_shared.errors import SitecalError


class DailyCollector(Collector):
    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder

    def collect(self) -> Iterator[Metric]:
        from sitecal_client.release.release import load_release

        try:
            holds = load_release(self._folder).manifest.calibration.guarantee.holds
        except SitecalError:
            return
        yield GaugeMetricFamily("sitecal_guarantee_holds", "1 while labels are reported.", holds)
