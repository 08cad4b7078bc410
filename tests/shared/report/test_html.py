import re

import pytest
from markupsafe import Markup

from sitecal_shared.metrics.rates import coarse_rate, exact_rate
from sitecal_shared.report.html import render_report
from sitecal_shared.report.wording import percent, percent_interval, target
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
        "Adaptation: rolled back",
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
    assert "Tiny predict 8 none – all –" in words(html)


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
