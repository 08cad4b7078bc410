"""The calibration certificate: what a release guarantees at this site, in plain text."""

import textwrap
from collections.abc import Iterable, Iterator
from datetime import date

from sitecal_client.release.release import Release
from sitecal_shared.metrics.evaluation import Evaluation
from sitecal_shared.metrics.rates import Rate
from sitecal_shared.results import SiteResults

LINE_WIDTH = 88


def certificate_text(release: Release, results: SiteResults, *, has_patient_ids: bool) -> str:
    guarantee, space = results.guarantee, release.pipeline.extraction.space
    notes = list(guarantee.notes)
    if not has_patient_ids:
        notes.append(
            "The case table names no patients, so each slide was taken as one patient. If a "
            "patient has several slides, the guarantee may not hold."
        )
    sections: dict[str, Iterable[str]] = {
        "Calibration certificate": [
            f"Site: {results.name}",
            f"Study: {release.manifest.study.name}",
            f"Release: {release.name}, issued on {date.today().isoformat()}",
        ],
        "What is guaranteed": [guarantee.sentence],
        "Class by class": (row.sentence for row in guarantee.classes),
        "Measured on held-out patients": _measured(results.held_out),
        **({"Measured on test patients": _measured(results.test)} if results.test else {}),
        "Conditions": [
            *notes,
            "It holds for this frozen pipeline only. Prediction is refused if any part changes.",
            "This is research software, not a medical device.",
        ],
        "The pipeline": [
            f"SHA-256: {release.manifest.pipeline_sha256}",
            "Embeddings: "
            + ", ".join(
                f"{name.replace('_', ' ')} {'not recorded' if value is None else value}"
                for name, value in space
            ),
            f"Head: {release.pipeline.model.head}, at temperature {results.temperature:.2f}",
            f"Adaptation: {results.adaptation.verdict}. {results.adaptation.reason}",
        ],
    }
    return "\n".join(_section(title, lines) for title, lines in sections.items())


def _measured(evaluation: Evaluation) -> Iterator[str]:
    yield f"Referred to a pathologist: {_rate(evaluation.referred)}"
    yield f"The set held the diagnosis, under the guarantee: {_rate(evaluation.coverage)}"
    yield f"A reported label was wrong: {_rate(evaluation.reported_error)}"
    for row in evaluation.reported_error_by_label:
        yield f"A report of {', '.join(row.labels)} was wrong: {_rate(row.rate)}"


def _rate(rate: Rate | None) -> str:
    if rate is None:
        return "no such patients"
    interval = f"95% interval {rate.low:.0%} to {rate.high:.0%}"
    return f"{rate.count} of {rate.total}, {rate.value:.0%} ({interval})"


def _section(title: str, lines: Iterable[str]) -> str:
    wrapped = (textwrap.fill(line, LINE_WIDTH, subsequent_indent="  ") for line in lines)
    return "\n".join([title, "=" * len(title), *wrapped, ""])
