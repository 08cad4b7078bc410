"""Accuracy against confidence, above the confidence's histogram."""

from collections.abc import Sequence

from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sitecal_shared.charts.svg import BLUE, FAINT, to_svg
from sitecal_shared.metrics.reliability import ReliabilityBin


def reliability_chart(bins: Sequence[ReliabilityBin], *, key: str) -> Markup:
    def draw(figure: Figure) -> None:
        diagram, histogram = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        diagram.plot((0, 1), (0, 1), color=FAINT, linestyle="--", linewidth=0.8)
        confidence, accuracy = [part.confidence for part in bins], [part.accuracy for part in bins]
        lows, highs = [rate.low for rate in accuracy], [rate.high for rate in accuracy]
        diagram.vlines(confidence, lows, highs, color=BLUE, linewidth=0.9)
        diagram.plot(confidence, [rate.value for rate in accuracy], "o", color=BLUE, markersize=4)
        diagram.set(ylabel="Right", xlim=(-0.02, 1.02), ylim=(-0.03, 1.03))
        histogram.bar(
            [part.above for part in bins],
            [part.share for part in bins],
            width=[part.up_to - part.above for part in bins],
            align="edge",
            color=BLUE,
            edgecolor="white",
        )
        histogram.set(xlabel="Probability of the most probable class", ylabel="Patients")
        for axis in (diagram.yaxis, histogram.yaxis, histogram.xaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))

    description = "Reliability diagram, with the share of patients at each confidence"
    return to_svg(draw, key=key, description=description, inches=(4.4, 4.2))
