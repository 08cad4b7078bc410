import re
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure

from sitecal_shared.charts import reliability
from sitecal_shared.charts.learning import learning_chart
from sitecal_shared.charts.roc import roc_chart
from sitecal_shared.charts.svg import to_svg
from sitecal_shared.metrics.discrimination import Roc
from sitecal_shared.metrics.rates import Rate
from sitecal_shared.metrics.reliability import ReliabilityBin
from sitecal_shared.results import RoundLoss


def texts(svg):
    return {node.text: node for node in ElementTree.fromstring(svg).findall(".//{*}text")}


def curve(label, auroc):
    return Roc(label=label, auroc=auroc, false_positive_rates=(0, 1), true_positive_rates=(0, 1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["$x^$", "<script>", "_hidden", "腎細胞癌", '<g id="a">', "a&b"])
def test_names_stay_text(name):
    assert f"{name}: 0.90" in texts(roc_chart([curve(name, 0.9)], key="roc"))


def test_a_chart_ignores_the_user_s_matplotlib_settings_and_leaves_them_alone():
    plain = roc_chart([curve("a", 0.9)], key="roc")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert roc_chart([curve("a", 0.9)], key="roc") == plain
        assert matplotlib.rcParams["font.size"] == 30


def test_many_curves_name_the_lowest():
    shown = texts(roc_chart([curve(f"c{n}", 0.99 - n / 100) for n in range(26)], key="roc"))
    assert {text for text in shown if re.match(r"c\d+:", text)} == {
        f"c{n}: {0.99 - n / 100:.2f}" for n in range(21, 26)
    }
    assert "21 more, none lower" in shown


def test_one_round_without_tuning_patients_is_drawn():
    shown = texts(learning_chart([RoundLoss(round=1, training=0.5, tuning=None)], 1, key="loss"))
    assert {"Kept: round 1", "Training patients"} <= shown.keys()
    assert "Tuning patients" not in shown


def test_styles_are_attributes_and_text_that_looks_like_one_is_kept():
    name = 'a style="b: c"'

    def draw(figure):
        axes = figure.subplots()
        figure.colorbar(axes.imshow([[0, 1]], interpolation="none"))
        axes.bar([0], [1], hatch="//")
        axes.set_title(name, color="#123456")

    svg = to_svg(draw, key="k", description="d", inches=(3, 3))
    nodes = list(ElementTree.fromstring(svg).iter())
    assert not [node for node in nodes if "style" in node.attrib or node.tag.endswith("style")]
    assert (texts(svg)[name].get("fill"), texts(svg)[name].get("font-size")) == (
        "#123456",
        "10.8px",
    )


def test_a_merged_bin_s_bar_is_as_high_as_its_share(monkeypatch):
    figure, right = Figure(), Rate(value=0.5, low=0.1, high=0.9)
    monkeypatch.setattr(reliability, "to_svg", lambda draw, **_: draw(figure))
    bins = [
        ReliabilityBin(above=0, up_to=14 / 15, share=0.1, confidence=0.85, accuracy=right),
        ReliabilityBin(above=14 / 15, up_to=1, share=0.9, confidence=1, accuracy=right),
    ]
    reliability.reliability_chart(bins, key="bins")
    assert [bar.get_height() for bar in figure.axes[1].patches] == [0.1, 0.9]
