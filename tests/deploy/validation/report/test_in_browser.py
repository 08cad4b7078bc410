"""The validation report of 46 classes and 20 hospitals, all with long names."""

from sitecal.validation.plan import Arm
from sitecal.validation.report.write import write_report
from sitecal_shared.study import Study
from tests.browser import chromium, layout_faults
from tests.deploy.validation.made_up import Site, store
from tests.long_names import CLASSES, SITES


def with_a_rare_class(_, rows):
    return rows.drop(rows.index[rows["label"] == 0][3:])


def test_nothing_overlaps_or_is_cut_off_and_no_two_rows_share_a_label(tmp_path):
    study = Study(classes=CLASSES, calibration={"gate": False, "guarantee": "overall"})
    sites = {name: Site(20 + 4 * n, 2 + n / 10) for n, name in enumerate(SITES)}
    skills = {Arm.FEDERATED: 1, Arm.ALONE: 0.9}
    store(tmp_path, sites, study=study, skills=skills, splits=10, edit=with_a_rare_class)
    write_report(tmp_path, lambda *_: None)
    with chromium() as browser:
        page = browser.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        assert layout_faults(page) == []
        labels = page.locator("#classes svg text", has_text="(n = ").all_text_contents()
        assert len({label.partition("(n = ")[0] for label in labels}) == len(CLASSES)
        assert "45 classes of 11 patients or more, sensitivity is lowest" in page.inner_text(
            "#summary"
        )
        cells = page.locator("#classes tbody td:nth-of-type(3)").all_inner_texts()
        sensitivities = [float(cell.partition("%")[0]) for cell in cells]
        assert sensitivities == sorted(sensitivities) and len(cells) == len(CLASSES)
