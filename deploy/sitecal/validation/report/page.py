"""The sections as one HTML file that needs nothing else."""

from collections.abc import Mapping, Sequence

from jinja2 import PackageLoader
from markupsafe import Markup

from sitecal.validation.analysis.findings import FEWEST_FOR_VERDICT, Findings
from sitecal.validation.report.blocks import Section
from sitecal.validation.report.wording import BY_SLIDE, BY_SLIDE_CURE
from sitecal_shared.report.html import new_environment

LONG_TABLE = 25  # rows, beyond which a table is folded


def render_page(
    findings: Findings, sections: Sequence[Section], drawings: Mapping[str, Markup], methods: str
) -> str:
    environment = new_environment(PackageLoader(__package__))
    return environment.get_template("validation.html").render(
        plan=findings.plan,
        skipped=findings.skipped,
        sections=sections,
        drawings=drawings,
        methods=methods.split("\n\n"),
        by_slide=f"{BY_SLIDE} {BY_SLIDE_CURE}",
        fewest=FEWEST_FOR_VERDICT,
        LONG_TABLE=LONG_TABLE,
    )
