import subprocess
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest

from sitecal.validation.analysis.findings import Key
from sitecal.validation.plan import Arm
from sitecal.validation.report.figures import write_figures
from sitecal.validation.report.methods import methods_text
from sitecal.validation.report.sections.guarantee import guarantee
from sitecal.validation.report.sections.training import training
from sitecal.validation.report.write import SECTIONS, write_report
from sitecal_shared.study import Study
from tests.browser import chromium, screenshots, watched_page
from tests.deploy.validation.made_up import Site, findings_of, store
from tests.deploy.validation.stored import SITES, write_study

HOSTILE = "=<script>alert(1)</script> $x^$ {{ 7*7 }}"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    write_study(out, repeats=1, alphas=(0.1, 0.01))
    return out, write_report(out, lambda *_: None)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    out, name = tmp_path_factory.mktemp("hostile"), HOSTILE
    study = Study(name=name, classes=(name, "肾癌"), groups={name: (name, "_other")})
    sites = {name: Site(120, 0.6), "_Zürich\x1b[2J": Site(400, 2.5)}
    store(out, sites, study=study, variants=(name, "_second"), splits=50)
    return out, write_report(out, lambda *_: None)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def test_the_table_has_one_row_for_each_figure_within_its_interval(written):
    table = pd.read_csv(written[0] / "results.csv")
    assert not table.duplicated(list(Key._fields)).any()
    assert table["estimate"].notna().all()
    limited = table.dropna(subset="low")
    assert len(limited) > 0.8 * len(table)
    assert limited["estimate"].between(limited["low"], limited["high"]).all()
    assert set(table["population"]) == {"held out", "tuning"}


def test_figures_have_a_journals_widths_and_real_text(written):
    figures = sorted((written[0] / "figures").glob("*.svg"))
    assert {"training", "coverage", "adaptation", "risk-coverage"} <= {f.stem for f in figures}
    for figure in figures:
        root = ElementTree.parse(figure).getroot()
        assert root.get("width") in ("252pt", "518.4pt")
        assert "Synthetic data" in root.itertext()
        assert b"/FontFile2" in figure.with_suffix(".pdf").read_bytes()


def test_figures_have_panel_letters_and_each_hospitals_patients(written):
    table = pd.read_csv(written[0] / "results.csv")
    hard = table.query("hospital == 'Hard' and metric == 'accuracy' and arm == 'federated'")
    texts = set(ElementTree.parse(written[0] / "figures/training.svg").getroot().itertext())
    assert {"a", "b", "c", f"Hard (n = {hard['patients'].iloc[0]:.0f})"} <= texts


def test_the_cohort_counts_training_patients_too(written):
    cohort = pd.read_csv(written[0] / "cohort.csv").groupby("site")["patients"].sum()
    assert cohort.to_dict() == {site: size for site, (size, *_) in SITES.items()}
    methods = (written[0] / "methods.txt").read_text()
    for fact in (
        "600 labelled patients (a, ",
        "30 rounds",
        "SCAFFOLD",
        "causal",
        '“Sharper” had name = "sharper".',
    ):
        assert fact in methods


def test_adapting_is_judged_on_both_accuracies(written):
    (line,) = (line for line in written[1].splitlines() if "Adapting without labels" in line)
    assert "changes balanced accuracy by" in line
    assert "changes accuracy by" in line
    assert line.count("at worst") == 2


def test_no_limit_is_impossible(written):
    table = pd.read_csv(written[0] / "results.csv").query("minus.isna()")
    assert table.query("metric == 'set_size'")["high"].max() <= 3
    assert (
        table.query("metric not in ('nll', 'brier', 'set_size', 'set_size_gap')")["high"].max() <= 1
    )


def test_the_summary_names_the_hospital_where_a_pooled_threshold_fails(written):
    assert written[1].startswith("Synthetic data")
    assert "A pooled threshold fails at Hard (" in written[1]


@pytest.mark.parametrize("study", ["written", "hostile"])
def test_the_page_fits_a_tablet_and_asks_for_nothing(study, request, browser):
    out, _ = request.getfixturevalue(study)
    with watched_page(browser, out.as_uri()) as page:
        page.goto((out / "report.html").as_uri())
        screenshots(page, f"validation-{study}")
        assert page.locator("figure svg").count() == len(list(out.glob("figures/*.pdf")))
        assert page.locator("script").count() == 0
        assert page.get_by_text("Synthetic data.").is_visible()
        if study == "hostile":
            assert page.locator("h1").inner_text() == HOSTILE


def test_users_names_stay_text_in_the_table_the_figures_and_the_terminal(hostile):
    out, summary = hostile
    table = pd.read_csv(out / "results.csv", dtype=str)
    assert f"'{HOSTILE}" in set(table["hospital"]) & set(table["variant"]) & set(table["level"])
    assert "\x1b" not in summary
    assert "_second" in ElementTree.parse(out / "figures/risk-coverage.svg").getroot().itertext()
    for figure in out.glob("figures/*.svg"):
        assert not ElementTree.parse(figure).findall(".//{*}script")


@pytest.mark.parametrize(
    ("alone", "answer"), [(0.5, "Yes."), (1.0, "Not measurably."), (1.6, "No: it does harm.")]
)
def test_the_answer_on_federating_follows_the_data(tmp_path, alone, answer):
    skills = {Arm.FEDERATED: 1, Arm.ALONE: alone}
    sites = {"One": Site(200, 1.2), "Two": Site(200, 1.2)}
    findings = findings_of(tmp_path, sites, skills=skills, splits=5)
    assert training(findings).answers[0].startswith(answer)


def test_referring_everyone_is_never_called_coverage(tmp_path):
    section = guarantee(findings_of(tmp_path, {"One": Site(40, 2)}, alphas=(0.01,)))
    assert "hardly a case is reported" in section.answers[0]
    assert "fails nowhere" not in section.answers[0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda _, rows: rows[:0],
        lambda _, rows: rows[:1],
        lambda _, rows: rows.assign(label=0),
        lambda _, rows: rows.assign(split="predict"),
        lambda _, rows: rows.assign(split="tune"),
        lambda _, rows: rows.assign(label=(rows["p:b"] > 0.5).astype(int)),
        lambda key, rows: rows[:0] if key.variant == "Default" else rows,
        lambda key, rows: rows[:0] if key.variant == "Other" or key.repeat else rows,
    ],
)
def test_a_study_with_little_to_measure_still_gets_its_sections(tmp_path, edit):
    options = {"variants": ("Default", "Other"), "repeats": 2, "splits": 3, "edit": edit}
    findings = findings_of(tmp_path, {"One": Site(30, 2)}, **options)
    sections = [section for build in SECTIONS if (section := build(findings))]
    words = [methods_text(findings), *(a for section in sections for a in section.answers)]
    assert not any(word in text for text in words for word in ("nan", "None", "inf "))
    assert findings.table()["estimate"].notna().all()


def test_an_earlier_plans_figure_goes_and_the_users_own_stays(tmp_path, written):
    for name in ("roc.svg", "roc.pdf"):
        (tmp_path / name).write_bytes((written[0] / "figures" / name).read_bytes())
    (tmp_path / "mine.svg").write_text("<svg/>")
    write_figures(tmp_path, [], stamp="")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.svg"]


def test_reporting_never_imports_torch():
    code = "import sys, sitecal.validation.report.write; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
