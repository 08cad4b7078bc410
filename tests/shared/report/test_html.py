import re

import numpy as np
import pytest
from markupsafe import Markup

from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.fairness import assess_gap
from sitecal_shared.metrics.rates import coarse_rate, exact_rate
from sitecal_shared.report.html import render_report
from sitecal_shared.report.wording import REFERRALS, percent, percent_interval, target
from tests.shared.metrics.cohorts import make_study
from tests.shared.report.studies import make_results

SITES = {"Site 10": 300, "Site 2": 60, "Tiny": 8}


def words(html):
    return Markup(re.sub(r"<t[dh]\b", r" \g<0>", html)).striptags()


def cards(html):
    return [words(card) for card in re.findall(r"<article.*?</article>", html, re.DOTALL)]


def row(name, rate):
    return f"{name} {rate.count} of {rate.total} {percent(rate)} {percent_interval(rate)}"


@pytest.fixture(scope="module")
def results():
    return make_results(make_study(), SITES, test=True)


@pytest.fixture(scope="module")
def html(results):
    return render_report(results)


def test_a_site_s_card_gives_its_own_figures(results, html):
    site, card = results.sites[0], cards(html)[1]
    shared = next(rule for rule in site.rules if rule.name == "shared")
    expected = [
        site.guarantee.sentence,
        "no guarantee of their own here: class 0.",
        f"shared by all sites would have covered {percent(shared.coverage)}",
        f"{shared.worst_class}: {shared.worst_class_coverage.count} of",
        "Site and class thresholds (in use) 90%",
        "Site and class thresholds 99%",
        "Adaptation: not applied (harmful)",
        "3 slides, which left out 1 patient",
    ]
    for found in (site.held_out, site.test):
        expected.append(row("All referrals", found.referred))
        parts = found.reported_error_by_label + found.coverage_by_class + found.groups[0].coverage
        expected += [row(part.labels[0], part.rate) for part in parts]
    assert [text for text in expected if text not in card] == []


def test_s3_sites_are_listed_by_name_and_a_site_of_eight_gets_no_verdict(html):
    listed = cards(html)
    assert [card.split(" Has a")[0].split(" No g")[0] for card in listed] == [
        "Site 2",
        "Site 10",
        "Tiny",
    ]
    for verdict in ("Could be chance", "Worst class", "Accuracy"):
        assert verdict in listed[1]
        assert verdict not in listed[2]
    assert "Tiny predict 8 8 held out none – all –" in words(html)


def test_the_limits_are_stated(html):
    text = words(html)
    for limit in ("by construction", "does not establish fairness", "not a medical device"):
        assert limit in text


def test_only_synthetic_data_are_called_synthetic(results, html):
    assert "Synthetic data." in html.partition("</header>")[0]
    assert "synthetic" not in render_report(results.model_copy(update={"synthetic": False})).lower()


def test_the_same_results_give_the_same_bytes_and_ids_are_unique(results, html):
    assert render_report(results) == html
    ids = re.findall(r' id="([^"]+)"', html)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([^")]+)', html)) <= set(ids)
    assert html.count('<svg role="img"') == 5


def test_the_coordinator_s_view_has_no_counts(html):
    rounded = words(render_report(make_results(make_study(), SITES, exact=False, test=True)))
    assert "Site 10 calibrate 200+ 90% ~" in rounded
    assert re.findall(r"\d+ of \d+", rounded) == ["2 of 3"]  # sites with a guarantee
    assert len(re.findall(r"\d+ of \d+", words(html))) > 50


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("classes", "patients"), [(2, 0), (2, 1), (3, 12), (60, 200)])
def test_sparse_studies_render_without_gaps(classes, patients, exact):
    study = make_study(classes, groups={}) if patients == 12 else make_study(classes)
    text = words(render_report(make_results(study, {"A": patients}, exact=exact, test=True)))
    assert "Methods and settings" in text
    assert not re.search(r"\b(None|nan)\b", text)


def test_figures_are_never_rounded_up_to_their_target():
    assert percent(exact_rate(896, 1000)) == "89.6%"
    assert percent(coarse_rate(896, 1000)) == "~90%"
    assert percent_interval(exact_rate(45, 50)) == "78–97%"
    assert [target(alpha) for alpha in (0.1, 0.025, 0.001)] == ["90%", "97.5%", "99.9%"]


@pytest.mark.parametrize(
    ("rate", "written"),
    [
        (coarse_rate(2, 100), "under 3%"),
        (coarse_rate(98, 100), "over 97%"),
        (coarse_rate(9, 499), "under 3%"),
        (coarse_rate(490, 499), "over 97%"),
        (coarse_rate(2, 500, steps=100), "under 1%"),
        (coarse_rate(498, 500, steps=100), "over 99%"),
        (exact_rate(1, 5000), "under 0.1%"),
        (exact_rate(4999, 5000), "over 99.9%"),
        (exact_rate(0, 5000), "0%"),
    ],
)
def test_only_none_is_written_as_zero(rate, written):
    assert percent(rate) == written


def test_the_summary_says_how_many_patients_its_rates_rest_on(results):
    site = results.sites[0].model_copy(update={"patients": {"train": 900, "calibrate": 300}})
    assert "1,200 300 held out" in words(
        render_report(results.model_copy(update={"sites": (site,)}))
    )


def test_one_small_level_keeps_its_name_and_merged_reasons_do_not_repeat_the_total():
    study = make_study(groups={"sex": ("f", "m")})
    found = make_results(study, {"A": 60}, exact=False)
    gap = assess_gap("accuracy", ["f", "m"], np.array([[2, 16], [2, 21]]), Detail(exact=True))
    reasons = Detail(exact=False).shares(
        ["single", *REFERRALS], np.array([40, 20, 0, 0, 0, 0, 0, 0])
    )
    group = found.held_out.groups[0].model_copy(update={"gaps": (gap,)})
    held_out = found.held_out.model_copy(update={"groups": (group,), "reasons": reasons})
    text = words(render_report(found.model_copy(update={"held_out": held_out})))
    assert re.search(r"m: 91.3% \S+ f: 88.9%", text)
    assert "All referrals" in text and "Several labels" not in text
