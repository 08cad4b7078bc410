"""How adaptation fares here: over the stream of patients, and under interventions on style."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from markupsafe import Markup

from sitecal_client.daily.adaptation_figures import (
    FEWEST_IN_A_POINT,
    Events,
    StreamPoint,
    Variance,
    stream_events,
    stream_points,
    variance_here,
)
from sitecal_client.daily.releases import ReleaseSummary
from sitecal_client.daily.status import standing
from sitecal_client.daily.store import Store
from sitecal_shared.charts.curves import CurvePanel, Curves
from sitecal_shared.charts.forest import Mark
from sitecal_shared.charts.svg import to_svg
from sitecal_shared.errors import SitecalError
from sitecal_shared.metrics.rates import Rate
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.routes import WebApp


class Adaptation(Record):
    release: ReleaseSummary | None = None  # None before the first
    last_try: str | None = None
    events: Events = Events()
    updates: int | None = None  # in online mode
    stream: tuple[StreamPoint, ...] = ()
    first_point_at: int = FEWEST_IN_A_POINT
    variance: Variance | None = None


def add_adaptation(web: WebApp, store: Store) -> None:
    web.frame.environment.globals.update(stream_chart=lru_cache(maxsize=1)(stream_chart))

    @lru_cache(maxsize=1)
    def variance(_release: str) -> Variance:
        return variance_here(store)

    @web.page("/adaptation", "adaptation.html", role=AccountRole.VIEWER)
    def adaptation() -> Adaptation:
        """Referrals, accuracy and entropy as patients arrived, and the effect of style."""
        if not (now := standing(store)):
            return Adaptation()
        try:
            measured = variance(now.release.name)
        except SitecalError:  # its cause may name patients, and the operator's command gives it
            measured = None
        return Adaptation(
            release=now.release,
            last_try=now.last_try,
            events=stream_events(store),
            updates=now.online.updates if now.online else None,
            stream=tuple(stream_points(store)),
            variance=measured,
        )


def stream_chart(points: Sequence[StreamPoint], events: Events) -> Markup:
    referred = _percentages({point.arrival: point.referred for point in points})
    accuracy = _percentages({point.arrival: point.accuracy for point in points})
    entropy = {float(p.arrival): Mark(p.entropy, p.entropy, p.entropy) for p in points}
    curves = {
        "Referred, %": referred,
        "Mean entropy, nats": entropy,
        "Accuracy among the diagnosed, %": accuracy,
    }
    panels = [CurvePanel(label, {label: curve}) for label, curve in curves.items() if curve]
    description = (
        f"Mean entropy went from {points[0].entropy:.2f} to {points[-1].entropy:.2f} nats, "
        f"by arrival {points[-1].arrival:,}."
    )
    chart = Curves(
        "Arrival", panels, events={"Drift alarm": events.alarms, "Another release": events.releases}
    )
    return to_svg(chart.draw, key="stream", description=description, inches=(8, chart.inches[1]))


def _percentages(rates: Mapping[int, Rate | None]) -> dict[float, Mark]:
    return {
        arrival: Mark(100 * rate.value, 100 * rate.low, 100 * rate.high)
        for arrival, rate in rates.items()
        if rate
    }
