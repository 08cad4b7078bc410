"""ROC curves, each class against the rest."""

from collections.abc import Sequence

from markupsafe import Markup
from matplotlib.figure import Figure

from sitecal_shared.charts.svg import FAINT, LINES, to_svg
from sitecal_shared.metrics.discrimination import Roc
from sitecal_shared.names import short_names


def roc_chart(curves: Sequence[Roc], *, key: str) -> Markup:
    """Where there are more classes than line styles, those with the lowest AUROC are named."""
    named = sorted(curves, key=lambda curve: curve.auroc) if len(curves) > len(LINES) else curves
    names = short_names([curve.label for curve in named], 30)

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot((0, 1), (0, 1), color=FAINT, linewidth=0.6, linestyle=":")
        handles, labels = [], []
        for curve, name, line in zip(named, names, LINES, strict=False):
            handles += axes.plot(curve.false_positive_rates, curve.true_positive_rates, **line)
            labels.append(f"{name}: {curve.auroc:.2f}")
        rest = [
            axes.plot(
                curve.false_positive_rates,
                curve.true_positive_rates,
                color=FAINT,
                linewidth=0.6,
                zorder=1,
            )[0]
            for curve in named[len(LINES) :]
        ]
        if rest:
            handles.append(rest[0])
            labels.append(f"{len(rest)} more, none lower")
        size = 9 if max(map(len, names)) <= 20 else 7.5
        frame = {"frameon": True, "framealpha": 1}
        axes.legend(handles, labels, title="AUROC", loc="lower right", fontsize=size, **frame)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))

    return to_svg(draw, key=key, description="ROC curve of each class", inches=(4.4, 4.2))
