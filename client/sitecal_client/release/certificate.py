"""The calibration certificate: what a release guarantees at this site, in plain text."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from sitecal_client.release.manifest import Issue, Manifest, Measured
from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.metrics.rates import Rate
from sitecal_shared.report.class_guarantees import class_by_class
from sitecal_shared.report.masks import mask_lines
from sitecal_shared.report.weak_spots import worst_first
from sitecal_shared.report.wording import ADAPTATIONS, percent, percent_interval
from sitecal_shared.settings.output import OutputSettings
from sitecal_shared.study import Study

if TYPE_CHECKING:
    from sitecal_client.release.pipeline import Pipeline

LINE_WIDTH = 88
DOMAIN_SCORES = {
    "mahalanobis": "the Mahalanobis distance from the training data",
    "probability": "1 minus the tiles' mean top probability",
    "uncertainty": "the uncertainty of the surest tiles",
}


def certificate_text(manifest: Manifest, pipeline: "Pipeline", issue: Issue) -> str:
    study = manifest.study
    heading = [
        f"Site: {manifest.site}",
        f"Study: {manifest.study.name}",
        f"Release: {manifest.name}, issued on {issue.time.date().isoformat()}",
        issue.origin,
    ]
    conditions = [
        "It holds for this frozen pipeline only. Prediction is refused if any part changes.",
        "A drift alarm suspends it. To see whether it holds today, run: sitecal site status",
    ]
    if study.adaptation.mode == "online":
        conditions.append(
            "In online mode, each update is a new release with its own calibration. Updating does "
            "not make up for a change: the guarantee still needs new patients to be like the "
            "calibration patients."
        )
    if study.model.segments:  # which no watcher follows
        conditions[1] = "Nothing watches for drift. If the images change, run a new study."
    if study.of_items:
        conditions.append("In each measured figure, one item drawn at random stands for a patient.")
    sections = {
        **guarantee_sections(
            heading,
            manifest.calibration.guarantee,
            (issue.held_out, issue.test),
            conditions,
            has_patient_ids=issue.has_patient_ids,
        ),
        "The pipeline": [
            f"SHA-256: {manifest.pipeline_sha256}",
            *(_locked_model(study) if study.model.locked else _model(pipeline, study, issue)),
        ],
    }
    return sections_text(sections)


def guarantee_sections(
    heading: Iterable[str],
    guarantee: Guarantee,
    measured: tuple[Measured, Measured | None],
    conditions: Iterable[str],
    *,
    has_patient_ids: bool,
) -> dict[str, Iterable[str]]:
    """What every certificate says, whoever made the model."""
    notes, (held_out, test) = list(guarantee.notes), measured
    if not has_patient_ids:
        notes.append(
            "The case table names no patients, so each slide was taken as one patient. If a "
            "patient has several slides, the guarantee may not hold."
        )
    return {
        "Calibration certificate": heading,
        "What is guaranteed": [guarantee.sentence],
        **({} if held_out.masks else {"Class by class": _classes(guarantee)}),
        "Measured on held-out patients": [
            *_measured(held_out),
            *filter(None, [guarantee.how_measured]),
        ],
        **({"Measured on test patients": _measured(test)} if test else {}),
        "Conditions": [*notes, *conditions, "This is research software, not a medical device."],
    }


def sections_text(sections: Mapping[str, Iterable[str]]) -> str:
    return "\n".join(_section(title, lines) for title, lines in sections.items())


def _classes(guarantee: Guarantee) -> Iterator[str]:
    for sentence, lines in class_by_class(guarantee).items():
        yield sentence
        yield from (f"- {line}" for line in lines)


def _locked_model(study: Study) -> list[str]:
    settings = study.calibration
    if not settings.gate:
        gate = (
            "There is no domain check, so every patient passes it: a case of another disease, or "
            "a bad scan, is not set aside and may be reported wrongly."
        )
    elif settings.ood_score == "probability":
        gate = "Any domain check rests on the model's highest probability alone."
    else:
        gate = "Any domain check rests on the score that this site supplied, 'ood_score'."
    return [
        f"External model: {study.model.locked}, as this site declared. sitecal never ran it, so "
        "it cannot tell whether new probabilities come from the same model, or whether a patient "
        "who is not marked as such trained it.",
        gate,
    ]


def _model(pipeline: "Pipeline", study: Study, issue: Issue) -> list[str]:
    return [
        _input(pipeline),
        f"Head: {pipeline.model.head}, at temperature {pipeline.temperature:.2f}",
        f"Output layer: {_output(pipeline.model)}",
        *([] if pipeline.model.segments else _screening(pipeline, study)),
        f"Adaptation: {ADAPTATIONS[issue.adaptation.verdict]}. {issue.adaptation.reason}",
    ]


def _output(model: OutputSettings) -> str:
    if model.swag_rounds:
        return f"{model.output}, with SWAG over {model.swag_rounds} rounds"
    return model.output + (f", in an ensemble of {model.members}" if model.members > 1 else "")


def _screening(pipeline: "Pipeline", study: Study) -> list[str]:
    method: str = study.elimination.method
    if method != "none" and not pipeline.tile_filter:
        method = f"none; the study tried {method}, and kept every tile"
    return [
        f"Elimination of ambiguous tiles: {method}",
        f"Domain score, which the drift alarm and any domain check read: "
        f"{DOMAIN_SCORES[pipeline.ood_score]}",
    ]


def _input(pipeline: "Pipeline") -> str:
    space, backbone = pipeline.extraction.space, pipeline.model.backbone
    if backbone is None:
        parts = (f"{n.replace('_', ' ')} {'not recorded' if v is None else v}" for n, v in space)
        return f"Embeddings: {', '.join(parts)}"
    start = f"weights with SHA-256 {backbone.sha256}" if backbone.sha256 else "scratch"
    tiles = f", in tiles of {space.tile_um:g} microns" if space.tile_um else ""
    return f"Pixels: {space.encoder}{tiles}, read by {backbone.name}, trained from {start}"


def _measured(evaluation: Measured) -> Iterator[str]:
    if evaluation.masks:
        yield from mask_lines(evaluation.masks)
        return
    yield f"Referred to a pathologist: {rate_text(evaluation.referred)}"
    yield f"The set held the diagnosis, under the guarantee: {rate_text(evaluation.coverage)}"
    yield f"A reported label was wrong: {rate_text(evaluation.reported_error)}"
    for row in worst_first(evaluation.reported_error_by_label):
        yield f"- {' + '.join(row.labels)}: {rate_text(row.rate)}"


def rate_text(rate: Rate | None) -> str:
    if rate is None:
        return "no such patients"
    return f"{rate.count} of {rate.total}, {percent(rate)} (95% interval {percent_interval(rate)})"


def _section(title: str, lines: Iterable[str]) -> str:
    wrapped = (textwrap.fill(line, LINE_WIDTH, subsequent_indent="  ") for line in lines)
    return "\n".join([title, "=" * len(title), *wrapped, ""])
