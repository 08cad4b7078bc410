"""The calibration certificate: what a release guarantees at this site, in plain text."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sitecal_client.release.manifest import Issue, Manifest, Measured
from sitecal_shared.metrics.rates import Rate
from sitecal_shared.report.wording import percent, percent_interval

if TYPE_CHECKING:
    from sitecal_client.release.pipeline import Pipeline

LINE_WIDTH = 88


def certificate_text(manifest: Manifest, pipeline: "Pipeline", issue: Issue) -> str:
    guarantee, space = manifest.calibration.guarantee, pipeline.extraction.space
    notes = list(guarantee.notes)
    if not issue.has_patient_ids:
        notes.append(
            "The case table names no patients, so each slide was taken as one patient. If a "
            "patient has several slides, the guarantee may not hold."
        )
    sections: dict[str, Iterable[str]] = {
        "Calibration certificate": [
            f"Site: {manifest.site}",
            f"Study: {manifest.study.name}",
            f"Release: {manifest.name}, issued on {issue.time.date().isoformat()}",
            issue.origin,
        ],
        "What is guaranteed": [guarantee.sentence],
        "Class by class": (row.sentence for row in guarantee.classes),
        "Measured on held-out patients": _measured(issue.held_out),
        **({"Measured on test patients": _measured(issue.test)} if issue.test else {}),
        "Conditions": [
            *notes,
            "It holds for this frozen pipeline only. Prediction is refused if any part changes.",
            "A drift alarm suspends it. To see whether it holds today, run: sitecal site status",
            "This is research software, not a medical device.",
        ],
        "The pipeline": [
            f"SHA-256: {manifest.pipeline_sha256}",
            "Embeddings: "
            + ", ".join(
                f"{name.replace('_', ' ')} {'not recorded' if value is None else value}"
                for name, value in space
            ),
            f"Head: {pipeline.model.head}, at temperature {pipeline.temperature:.2f}",
            f"Adaptation: {issue.adaptation.verdict}. {issue.adaptation.reason}",
        ],
    }
    return "\n".join(_section(title, lines) for title, lines in sections.items())


def _measured(evaluation: Measured) -> Iterator[str]:
    yield f"Referred to a pathologist: {rate_text(evaluation.referred)}"
    yield f"The set held the diagnosis, under the guarantee: {rate_text(evaluation.coverage)}"
    yield f"A reported label was wrong: {rate_text(evaluation.reported_error)}"
    for row in evaluation.reported_error_by_label:
        yield f"A report of {', '.join(row.labels)} was wrong: {rate_text(row.rate)}"


def rate_text(rate: Rate | None) -> str:
    if rate is None:
        return "no such patients"
    return f"{rate.count} of {rate.total}, {percent(rate)} (95% interval {percent_interval(rate)})"


def _section(title: str, lines: Iterable[str]) -> str:
    wrapped = (textwrap.fill(line, LINE_WIDTH, subsequent_indent="  ") for line in lines)
    return "\n".join([title, "=" * len(title), *wrapped, ""])
