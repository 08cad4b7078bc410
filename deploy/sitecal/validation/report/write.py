"""Everything that a validation study gives its reader, from the stored runs alone."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sitecal.validation.analysis.analyse import analyse
from sitecal.validation.analysis.findings import Findings
from sitecal.validation.earlier import COHORT, FIGURES, METHODS, REPORT, RESULTS
from sitecal.validation.plan import load_plan
from sitecal.validation.report.blocks import Section
from sitecal.validation.report.figures import write_figures
from sitecal.validation.report.methods import methods_text
from sitecal.validation.report.page import render_page
from sitecal.validation.report.sections.cohort import census, cohort
from sitecal.validation.report.sections.control import control
from sitecal.validation.report.sections.domain import domain
from sitecal.validation.report.sections.guarantee import guarantee
from sitecal.validation.report.sections.newcomers import newcomers
from sitecal.validation.report.sections.reporting import reporting
from sitecal.validation.report.sections.stream import interventions, stream
from sitecal.validation.report.sections.subgroups import classes, groups
from sitecal.validation.report.sections.training import training
from sitecal.validation.report.sections.uncertainty import uncertainty
from sitecal.validation.report.sections.variants import variants
from sitecal.validation.report.wording import BY_SLIDE, BY_SLIDE_CURE
from sitecal_shared.spreadsheet import write_inert_csv
from sitecal_shared.storage.atomic import published, write_bytes
from sitecal_shared.text import printable

# In the report's order. Each returns None where the study did not measure its subject.
SECTIONS: tuple[Callable[[Findings], Section | None], ...] = (
    control,
    cohort,
    training,
    guarantee,
    reporting,
    newcomers,
    stream,
    interventions,
    variants,
    uncertainty,
    domain,
    classes,
    groups,
)
_MEASURING = 0.8  # of the work


def write_report(out: Path, progress: Callable[[str, float], None]) -> str:
    """Returns a summary for the terminal."""
    findings = analyse(out, load_plan(out), lambda doing, done: progress(doing, _MEASURING * done))
    for name, table in {RESULTS: findings.table(), COHORT: census(findings)}.items():
        with published(out / name) as draft:
            write_inert_csv(table, draft, encoding="utf-8-sig")
    methods = methods_text(findings)
    write_bytes(out / METHODS, f"{methods}\n".encode())
    progress("Drawing the figures", _MEASURING)
    sections = [section for build in SECTIONS if (section := build(findings))]
    plan = findings.plan
    stamps = ["Synthetic data"] * plan.synthetic + ["Labels shuffled"] * plan.design.shuffle_labels
    stamps += ["Split by slide"] * (not plan.has_patient_ids)
    drawings = write_figures(out / FIGURES, sections, stamp=". ".join(stamps))
    write_bytes(out / REPORT, render_page(findings, sections, drawings, methods).encode())
    progress("Report written", 1)
    return _summary(findings, sections)


def _summary(findings: Findings, sections: Sequence[Section]) -> str:
    lines = [f"{s.title}\n  {printable(s.answers[0])}" for s in sections if s.answers]
    if not findings.plan.has_patient_ids:
        lines.insert(0, f"{BY_SLIDE} {BY_SLIDE_CURE}")
    if findings.plan.design.shuffle_labels:
        lines.insert(0, "Labels were shuffled, as a control.")
    if findings.plan.synthetic:
        lines.insert(0, "Synthetic data: no figure here is about real patients.")
    return "\n".join(lines)
