"""The evidence of drift, as patients arrive."""

from collections.abc import Sequence

from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sitecal_shared.charts.svg import LINES, to_svg
from sitecal_shared.conformal.drift import ALARM_AT


def drift_chart(patients: Sequence[int], statistics: Sequence[float], *, key: str) -> Markup:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        marker = "." if len(patients) <= 60 else ""
        axes.plot(patients, statistics, label="Evidence of drift", marker=marker, **LINES[0])
        axes.axhline(ALARM_AT, label=f"Alarm, at {ALARM_AT:g}", **LINES[1])
        axes.set(xlabel="Patients under this release", xlim=(0, None), yscale="log")
        axes.set_ylim(min(0.1, min(statistics) / 2), 3 * max(ALARM_AT, *statistics))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        figure.legend(loc="outside upper center", ncols=2)

    description = (
        f"Evidence of drift. After {patients[-1]:,} patients it is {statistics[-1]:g}, "
        f"and the alarm is at {ALARM_AT:g}."
    )
    return to_svg(draw, key=key, description=description, inches=(8, 3.2))
