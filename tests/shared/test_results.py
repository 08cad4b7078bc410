import subprocess
import sys

import pytest
from pydantic import ValidationError

from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.rates import Rate, coarse_rate, exact_rate
from sitecal_shared.metrics.tables import tabulate
from sitecal_shared.results import PublicFigures, Results, public_figures
from sitecal_shared.storage.documents import load_document, save_document
from tests.shared.metrics.cohorts import make_outcomes, make_study
from tests.shared.report.studies import make_results

STUDY = make_study()
NOTHING = {"coverage": None, "referred": None, "reported_error": None}


@pytest.mark.parametrize("exact", [True, False])
def test_results_survive_their_file(tmp_path, exact):
    results = make_results(STUDY, {"A": 150, "B": 8, "C": 0}, exact=exact, test=True)
    save_document(tmp_path / "results.json", results)
    assert load_document(tmp_path / "results.json", Results) == results


def test_public_figures_are_the_exact_ones_rounded():
    tables = tabulate(make_outcomes(STUDY, 900), STUDY)
    exact = evaluate(tables, STUDY, exact=True)
    for name, rate in public_figures(tables):
        assert rate == coarse_rate(getattr(exact, name).count, getattr(exact, name).total)


def test_s3_a_site_of_eight_publishes_no_figure():
    assert dict(public_figures(tabulate(make_outcomes(STUDY, 8), STUDY))) == NOTHING


@pytest.mark.parametrize("figure", NOTHING)
@pytest.mark.parametrize(
    "rate",
    [
        exact_rate(45, 50),
        Rate(value=0.9, low=0.75, high=1, total=50),
        Rate(value=0.93, low=0.75, high=1),
        Rate(value=0.9, low=0.7819, high=1),
    ],
)
def test_public_figures_refuse_counts_and_unrounded_values(figure, rate):
    with pytest.raises(ValidationError, match="rounded"):
        PublicFigures.model_validate(NOTHING | {figure: rate.model_dump()})


@pytest.mark.parametrize("field", ["sites", "held_out", "test"])
def test_a_coordinator_s_results_refuse_exact_parts(field):
    exact, rounded = (make_results(STUDY, {"A": 50}, exact=e, test=True) for e in (True, False))
    with pytest.raises(ValidationError, match="not exact"):
        Results(**dict(rounded) | {field: getattr(exact, field)})


def test_results_import_nothing_heavy():
    program = "import sys, sitecal_shared.results; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "sitecal_shared.metrics.evaluation" in loaded
    assert not {"matplotlib", "pandas", "scipy", "torch"} & set(loaded)
