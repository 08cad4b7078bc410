"""The report of 46 classes and 20 sites, all with long names."""

import io

import pytest
from rich.console import Console

from sitecal_shared.report.html import render_report
from sitecal_shared.report.publication import PublicationTable
from sitecal_shared.report.terminal import summary_table
from tests.browser import chromium, layout_faults
from tests.long_names import CLASSES, SITES
from tests.shared.report.large import large_results


@pytest.fixture(scope="module")
def results():
    return large_results()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def html(results):
    return render_report(results)


@pytest.fixture
def page(browser, html):
    with browser.new_page() as page:
        page.set_content(html)
        yield page


def test_nothing_overlaps_or_is_cut_off(page):
    assert layout_faults(page) == []


def test_the_worst_few_show_and_the_rest_unfold(page, results):
    rows = results.held_out.reported_error_by_label
    worst = max(rows, key=lambda row: row.rate.low).labels[0]
    assert worst in page.inner_text(".spots")
    assert f"No guarantee yet: {SITES[1]}; and {SITES[0]}." in page.inner_text("#summary")
    names = page.locator("#held-out .pair").first.locator(".many th")
    assert names.filter(visible=True).all_inner_texts()[:2] == ["Any label", worst]
    assert names.filter(visible=True).count() == 6
    page.locator("#held-out .rest > summary").first.click()
    shown = names.filter(visible=True).all_inner_texts()[1:]
    assert sorted(shown) == sorted(row.labels[0] for row in rows)


def test_each_published_count_stands_beside_its_own_classes(page, results):
    """A box that spans rows pushes its neighbours aside, so only a browser can place it."""
    page.get_by_text("Patients by diagnosis").click()
    boxes = page.locator("#publication .matrix").evaluate(
        """(table) => [...table.querySelectorAll("td")].map((box) => {
          const left = (cell) => Math.round(cell.getBoundingClientRect().left);
          const site = [...table.rows[0].cells].find((cell) => left(cell) === left(box));
          const label = box.parentNode.cells[0];
          return [site.textContent, label.textContent, box.rowSpan, box.innerText];
        })"""
    )
    expected = {
        (site.name, CLASSES[cell.start], cell.stop - cell.start, f"{cell.patients:,}")
        for site in results.summaries
        for cell in site.published.characteristics[0]
    }
    assert {tuple(box) for box in boxes if box[3] != "W"} == expected


def test_sensitivities_do_not_push_coverage_out_of_the_forest_plot(results):
    table = PublicationTable.of(results)
    assert [*table.forest.panels][2:] == ["Coverage", "Referred", "Reported labels wrong"]
    published = [m for site in results.summaries for m in site.published.metrics]
    assert len(table.sensitivities) == sum(m.metric == "sensitivity" for m in published) > 46


def test_the_terminal_tells_every_site_apart(results):
    console = Console(file=io.StringIO(), width=80)
    console.print(summary_table(results))
    lines = console.file.getvalue().splitlines()
    assert len({line[:32] for line in lines[2:22]}) == 20
    assert any(line.startswith("Most often confused: ") for line in lines)
