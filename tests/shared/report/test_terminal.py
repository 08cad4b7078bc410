import io

import pytest
from rich.console import Console

from sitecal_shared.report.terminal import summary_table
from sitecal_shared.report.wording import percent
from tests.shared.metrics.cohorts import make_study
from tests.shared.report.studies import make_results


def printed(results):
    # On a wide screen, so that nothing is cut to make it fit.
    console = Console(file=io.StringIO(), width=200)
    console.print(summary_table(results))
    return console.file.getvalue()


@pytest.mark.parametrize("exact", [True, False])
def test_many_sites_with_long_names_fit_a_small_terminal(exact):
    sizes = {f"University Hospital of Somewhere {n}": 30 if n < 25 else 2 for n in range(34)}
    text = printed(make_results(make_study(), sizes, exact=exact, test=True))
    assert max(map(len, text.splitlines())) <= 80
    assert len(text.splitlines()) <= 34
    assert "14 more sites, 9 with no guarantee" in text


def test_a_site_that_held_out_few_does_not_count_its_training_patients():
    results = make_results(make_study(), {"Tiny": 8})
    site = results.sites[0].model_copy(update={"patients": {"train": 900, "calibrate": 8}})
    text = printed(results.model_copy(update={"sites": (site,)}))
    assert "Tiny 8 none" in " ".join(text.split())


def test_a_row_gives_the_site_s_figures_and_its_name_is_never_markup():
    results = make_results(make_study(), {"[/red]:smile:": 100, "\x1b[2JTiny": 8})
    text, found = printed(results), results.sites[0].held_out
    rates = [percent(rate) for rate in (found.coverage, found.referred, found.reported_error)]
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert f"[/red]:smile: 100 90% {' '.join(rates)}" in rows
    assert "[2JTiny 8 none - all -" in rows
    assert "Adaptation: 2 not applied (harmful)." in rows
    assert "\x1b" not in text
    assert "synthetic" in text
