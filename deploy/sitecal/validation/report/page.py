"""The sections as one HTML file that needs nothing else."""

import json
from collections.abc import Mapping, Sequence

from jinja2 import PackageLoader
from markupsafe import Markup

from sitecal.validation.analysis.findings import FEWEST_FOR_VERDICT, Findings
from sitecal.validation.report.blocks import Section
from sitecal_shared.report.html import new_environment

LONG_TABLE = 25  # rows, beyond which a table is folded


def render_page(
    findings: Findings, sections: Sequence[Section], drawings: Mapping[str, Markup], methods: str
) -> str:
    environment = new_environment(PackageLoader(__package__))
    environment.filters["setting"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.get_template("validation.html").render(
        plan=findings.plan,
        skipped=findings.skipped,
        sections=sections,
        drawings=drawings,
        methods=methods,
        fewest=FEWEST_FOR_VERDICT,
        LONG_TABLE=LONG_TABLE,
    )
