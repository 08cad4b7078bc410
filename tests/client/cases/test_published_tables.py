"""Tables as their authors saved them. The counts come from reading each with pandas alone."""

import pytest

from sitecal.simulation.inputs import study_and_cases
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.folds import column_folds
from sitecal_client.cases.table import read_cases
from sitecal_shared.errors import SitecalError

CDR, TITAN = "TCGA-CDR-SupplementalTableS1.xlsx", "titan/tcga-ot_test.csv"
KIDNEY, LUAD = "clam/tcga_kidney_subset.csv.zip", "preserved-site-cv/luad_splits.csv"
BAP1, NSCLC = "patho-bench/cptac_ccrcc_BAP1_k=all.tsv", "truecam/nsclc_labels.csv"
CRC = "stamp/slide_table_tcga_crc.csv"
TRUECAM_SPLITS = {"train": 752, "tune": 94, "test": 95}


# Counts are of slides, patients, classes, the largest class's patients, and sites.
@pytest.mark.parametrize(
    ("cases", "slides", "label", "split", "counts", "splits"),
    [
        (KIDNEY, None, "oncotree_code", None, (905, 866, 3, 492, 55), {}),
        ("clam/tcga_lung_subset.csv.zip", None, "oncotree_code", None, (958, 862, 2, 432, 66), {}),
        ("clam/tcga_brca_subset.csv.zip", None, "oncotree_code", None, (937, 897, 11, 694, 36), {}),
        (BAP1, None, "BAP1_mutation", "fold_0", (245, 103, 2, 86, 1), {"train": 83, "test": 20}),
        (TITAN, None, "OncoTreeCode", None, (1348, 1147, 46, 122, 106), {}),
        ("truecam/external_nsclc_labels.csv", None, "cohort", None, (1304, 416, 2, 213, 1), {}),
        (NSCLC, None, "cohort", "tao_split", (941, 941, 2, 474, 39), TRUECAM_SPLITS),
        ("stamp/liu.xlsx", CRC, "MSI Status", None, (7, 7, 3, 4, 1), {}),
        (CDR, KIDNEY, "type", None, (905, 866, 3, 492, 55), {}),
        (CDR, TITAN, "type", None, (1348, 1147, 30, 160, 106), {}),
        (CDR, LUAD, "vital_status", None, (541, 478, 2, 310, 1), {}),
    ],
)
def test_a_study_reads_each(real_data, cases, slides, label, split, counts, splits):
    tables = real_data / "tables"
    study, frame = study_and_cases(
        tables / cases,
        slides=slides and tables / slides,
        columns=Columns(label=label, split=split),
        study=None,
        changes={},
    )
    cohort = build_cohort(frame, study)
    largest = max(map(cohort.label_names.count, study.classes))
    sites = frame["site"].nunique()
    assert (len(frame), len(cohort), len(study.classes), largest, sites) == counts
    assert (cohort.labels >= 0).all()
    named = cohort.named_splits
    assert {split: named.count(split) for split in set(named) - {None}} == splits


@pytest.mark.parametrize(
    ("cases", "slides", "label", "pattern", "folds", "tested"),
    [
        (BAP1, None, "BAP1_mutation", "fold_*", 50, 1000),
        (NSCLC, None, "cohort", "tao_split_trial_*", 20, 3797),
        (CDR, LUAD, "vital_status", "CV3_stage_preserved_site", 3, 478),
    ],
)
def test_their_folds(real_data, cases, slides, label, pattern, folds, tested):
    tables = real_data / "tables"
    found = column_folds(
        pattern, tables / cases, slides=slides and tables / slides, columns=Columns(label=label)
    )
    assert (len(found.columns), (found == "test").sum().sum()) == (folds, tested)


@pytest.mark.parametrize("name", ["clam/tcga_lung_splits_0.csv", "tcga-institution-sites.csv", CDR])
def test_tables_that_list_no_slides(real_data, name):
    with pytest.raises(SitecalError, match="slide column"):
        read_cases(real_data / "tables" / name)
