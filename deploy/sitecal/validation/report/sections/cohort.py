"""Who was studied?"""

import pandas as pd

from sitecal.validation.analysis.findings import Findings
from sitecal.validation.report.blocks import Counts, Section, Table
from sitecal_shared.names import FEW
from sitecal_shared.report.matrix import Box, Matrix

OUT_OF_DOMAIN = "(out of domain)"


def census(findings: Findings) -> pd.DataFrame:
    """A row for each site and class."""
    kinds = (*findings.plan.study.classes, OUT_OF_DOMAIN)
    rows = [
        (site, kind, patients)
        for site in findings.plan.sites
        for kind, patients in zip(kinds, findings.census.get(site, ()), strict=False)
        if kind != OUT_OF_DOMAIN or findings.plan.study.out_of_domain
    ]
    return pd.DataFrame(rows, columns=["site", "class", "patients"])


def cohort(findings: Findings) -> Section | None:
    if (counts := census(findings)).empty:
        return None
    grid = counts.pivot_table("patients", "site", "class", aggfunc="sum", sort=False)
    lines = [*zip(grid.index, grid.to_numpy(), strict=True), ("All sites", grid.sum().to_numpy())]
    rows = [[str(site), *(f"{n:,}" for n in (own.sum(), *own))] for site, own in lines]
    note = "Labelled patients with features, whether they trained, tuned or were held out."
    if findings.plan.folds:
        note += " Those whom the first supplied split leaves out are not counted."
    title = "Patients by site and class"
    if len(grid.columns) <= FEW:
        table = Table(title, ["", "Patients", *grid.columns], rows, note)
        return Section("cohort", "Who was studied?", (), [table])
    sizes = [[str(site), f"{own.sum():,}", str((own > 0).sum())] for site, own in lines]
    boxes = {site: [Box("" if n == "0" else n) for n in own] for site, _, *own in rows[:-1]}
    names = [f"{name} ({total})" for name, total in zip(grid.columns, rows[-1][2:], strict=True)]
    blocks = (
        Table("Patients by site", ["", "Patients", "Classes"], sizes, note),
        Counts(title, Matrix.of_columns(names, boxes), "Totals are in brackets. A blank is none."),
    )
    return Section("cohort", "Who was studied?", (), blocks)
