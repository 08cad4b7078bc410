"""The folder that `sitecal calibrate` writes."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from sitecal.calibration.sites import Found
from sitecal.calibration.thresholds import FILE, Thresholds
from sitecal_client.cases.export import write_csv
from sitecal_client.release.certificate import guarantee_sections, sections_text
from sitecal_client.release.manifest import CERTIFICATE, Measured
from sitecal_shared.report.html import render_report
from sitecal_shared.storage.atomic import published, write_bytes
from sitecal_shared.storage.documents import save_document

REPORT = "report.html"
CONDITIONS = (
    "It holds only for the model that made these probabilities, with the same weights and "
    "preparation of slides. A table cannot show a change of model: calibrate again after any.",
    "No calibration patient may have trained that model, or helped to choose it.",
    "Nothing watches for drift. Check new diagnoses against their sets from time to time.",
)


def save(out: Path, found: Found) -> None:
    """Whole, or not at all."""
    with published(out) as draft:
        save_document(draft / FILE, found.thresholds)
        save_document(draft / "results.json", found.results)
        write_csv(found.predictions, draft / "predictions.csv")
        write_csv(threshold_table(found.thresholds), draft / "thresholds.csv")
        write_bytes(draft / CERTIFICATE, "\n\n".join(_certificates(found)).encode())
        write_bytes(draft / REPORT, render_report(found.results).encode())


def threshold_table(thresholds: Thresholds) -> pd.DataFrame:
    """A class is in the set when its score is at most the threshold."""
    rows = []
    for site, calibration in thresholds.sites.items():
        guarantee = calibration.guarantee
        about = {(row.level, row.label): row for row in guarantee.classes}
        levels: tuple[str | None, ...] = calibration.levels or (None,)
        for level, by_class in zip(levels, calibration.thresholds, strict=True):
            for label, threshold in zip(calibration.classes, by_class, strict=True):
                own = about.get((level, label))
                rows.append(
                    {
                        "site": site,
                        **({"level": level} if level else {}),
                        "class": label,
                        "threshold": threshold,
                        "site_guaranteed": guarantee.holds,
                        "class_basis": own.basis if own else "none",
                        "patients": own.patients if own else 0,
                    }
                )
    return pd.DataFrame(rows)


def _certificates(found: Found) -> Iterator[str]:
    for site in found.results.sites:
        heading = [
            f"Site: {site.name}",
            f"Model: {found.thresholds.study.model.locked}",
            f"Release: {site.release}, issued on {datetime.now(UTC).date().isoformat()}",
            *(["The data are synthetic."] if found.results.synthetic else []),
        ]
        measured = Measured.of(site.held_out), Measured.of(site.test) if site.test else None
        yield sections_text(
            guarantee_sections(
                heading, site.guarantee, measured, CONDITIONS, has_patient_ids=site.has_patient_ids
            )
        )
