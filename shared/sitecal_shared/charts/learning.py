"""Loss, round by round."""

from collections.abc import Sequence

from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sitecal_shared.charts.svg import INK, LINES, to_svg
from sitecal_shared.results import RoundLoss


def learning_chart(rounds: Sequence[RoundLoss], kept_round: int | None, *, key: str) -> Markup:
    """No round is kept until training ends."""
    curves = {
        "Training patients": {loss.round: loss.training for loss in rounds},
        "Tuning patients": {loss.round: loss.tuning for loss in rounds if loss.tuning is not None},
    }

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        marker = "." if len(rounds) <= 60 else ""
        for (label, losses), line in zip(curves.items(), LINES, strict=False):
            if losses:
                axes.plot(list(losses), list(losses.values()), label=label, marker=marker, **line)
        if kept_round is not None:
            axes.axvline(kept_round, color=INK, linewidth=0.8, label=f"Kept: round {kept_round}")
        axes.set(xlabel="Round", ylabel="Loss", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        figure.legend(loc="outside upper center", ncols=3)

    kept = "" if kept_round is None else f" Round {kept_round} was kept."
    description = f"Training and tuning loss in each round.{kept}"
    return to_svg(draw, key=key, description=description, inches=(6.6, 3))
