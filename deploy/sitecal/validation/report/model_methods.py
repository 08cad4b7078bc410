"""The methods' account of the model: its presets, sizes and training, and its variants."""

import json
from collections.abc import Iterable, Iterator, Mapping

from sitecal.validation.analysis.findings import Findings
from sitecal.validation.plan import Arm, Plan, Variant
from sitecal.validation.runs import Fitted
from sitecal_shared.names import in_words
from sitecal_shared.report.wording import counted
from sitecal_shared.settings.elimination import EliminationSettings
from sitecal_shared.settings.heads import HEADS
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.settings.output import OUTPUTS, OutputSettings

_ARMS = {
    Arm.ALONE: "each site training alone",
    Arm.POOLED: "training on the pooled data",
    Arm.HOSPITAL_ONLY: "a baseline that predicts its hospital’s class mix",
}
_ALGORITHMS = {"scaffold": "SCAFFOLD", "fedavg": "federated averaging"}
_ADAPTATIONS = {"causal": "sitecal’s causal method", "tent": "TENT", "adacontrast": "AdaContrast"}


def all_of(items: Iterable[str]) -> str:
    return in_words(list(items), most=None)


def _settings(values: Mapping[str, object]) -> list[str]:
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]


def _span(values: Iterable[float], style: str = ",") -> str:
    """Of what sitecal chose anew for each model."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"{end:{style}}" for end in (ordered[0], ordered[-1])))


def presets(plan: Plan) -> Iterator[str]:
    """A paragraph for each. A departure that several share is stated once."""
    stated: set[str] = set()
    for one in plan.presets:
        words = []
        if one.preset:
            who = f"The variant “{one.variant}”" if one.variant else "The study"
            after = f", which is modelled on {all_of(one.papers)}" * bool(one.papers)
            words.append(f"{who} used sitecal’s preset “{one.preset}”{after}.")
        elif one.papers:
            words.append(f"The study followed {all_of(one.papers)}.")
        if one.altered:
            words.append(
                f"In place of the preset’s values it had {all_of(_settings(one.altered))}."
            )
        if new := [line for line in one.departures if line not in stated]:
            who = "The preset" if one.preset else "The study"
            also = " also" * (len(new) < len(one.departures))
            words.append(f"{who}{also} departs from the published method as follows.")
            words += [f"({number}) {line}" for number, line in enumerate(new, 1)]
        elif one.departures and one.preset:
            words.append("Its departures from the published method are among those above.")
        stated.update(new)
        yield " ".join(words)


def model(findings: Findings) -> Iterator[str]:
    reference = findings.plan.variants[0]
    study, fitted = reference.study, findings.fitted.get(reference.name, [])
    if fitted:
        space = fitted[0].space
        source = f" from {space.encoder}" * bool(space.encoder)
        yield f"The embeddings{source} had {space.width:,} dimensions."
    yield from _layers(study.model, fitted)
    how = "at one site, so nothing was federated"
    if findings.is_federation:
        how = (
            f"by federated learning ({_ALGORITHMS[study.training.method]}) across "
            f"{len(findings.training_sites)} simulated sites"
        )
    yield f"It was trained for {counted(study.training.rounds, 'round')} {how}."
    if schedules := [one.schedule for one in fitted]:
        training = study.training
        bags = "all tiles" if training.batching == "whole" else f"up to {training.tiles:,} tiles"
        decay = f"by a factor of {training.decay:g} a round" if training.decay else "along a cosine"
        yield (
            f"A round had {_span(s.steps for s in schedules)} steps, each on a batch of "
            f"{_span(s.patients_per_step for s in schedules)} over all sites, with {bags} of each "
            "patient. AdamW’s learning rate began at "
            f"{_span((s.peak_learning_rate for s in schedules), '.3g')} and fell {decay}, with a "
            f"weight decay of {training.weight_decay:g}."
        )
    if not study.model.swag_rounds:
        yield "The round with the lowest loss on tuning patients was kept."
    if study.adaptation.intervenes:
        yield "Training intervened on the style of each patient’s features."
    yield from _elimination(study.elimination, fitted)
    if (name := study.adaptation.method) != "none":
        method = _ADAPTATIONS.get(name, f"the method “{name}”")
        yield f"Each site adapted the model at test time by {method}, where a guard allowed that."
    else:
        yield "No site adapted the model at test time."
    arms = [arm for arm in _ARMS if findings.is_federation or arm is Arm.HOSPITAL_ONLY]
    if compared := [_ARMS[arm] for arm in arms if arm in reference.arms]:
        yield f"It was compared with {all_of(compared)}."


def _layers(settings: ModelSettings, fitted: list[Fitted]) -> Iterator[str]:
    values = settings.model_dump() | (fitted[0].widths if fitted else {})

    def described(name: str, keys: Iterable[str]) -> str:
        listed = "; ".join(_settings({key: values[key] for key in keys if values[key] is not None}))
        return f"“{name}”" + f" ({listed})" * bool(listed)

    head, output = HEADS[settings.head].settings, OUTPUTS[settings.output].settings
    own = (key for key in output.model_fields if key not in OutputSettings.model_fields)
    yield (
        f"The model had the head {described(settings.head, head.model_fields)} and the output "
        f"layer {described(settings.output, own)}."
    )
    if settings.members > 1:
        yield f"It was an ensemble of {settings.members} such members."
    if settings.swag_rounds:
        yield f"SWAG was fitted to its last {settings.swag_rounds} rounds."
    if fitted:
        yield f"In all it had {fitted[0].weights:,} weights."


def _elimination(settings: EliminationSettings, fitted: list[Fitted]) -> Iterator[str]:
    if settings.method == "none":
        return
    judge = "a small network" if settings.proxy == "network" else "a linear classifier"
    whose = "each slide’s tiles" if settings.rule == "quantile" else "all tiles"
    shares = [f"{100 * share:g}%" for share in settings.shares]
    aim = f"{shares[-1]} of {whose}"
    if settings.share is None:
        aim = f"whichever of {all_of(shares)} of {whose} did best on tuning patients"
    yield (
        f"Ambiguous tiles were found by {judge if settings.method == 'proxy' else 'clustering'} "
        f"and eliminated, aiming at {aim} but keeping at least {settings.fewest_tiles} a slide."
    )
    if dropped := [one.dropped for one in fitted if one.dropped is not None]:
        yield f"Of tuning patients’ tiles, {_span(dropped, '.1%')} were dropped."


def variants(findings: Findings) -> Iterator[str]:
    reference, *others = findings.plan.variants
    if others:
        yield (
            f"This model, called “{reference.name}” in the results, was compared with "
            f"{counted(len(others), 'variant')} on the same patients and splits."
        )
    for variant in others:
        yield _variant(variant)
        if variant.note:
            yield f"{variant.note.rstrip('.')}."
        if variant.study.elimination != reference.study.elimination:
            yield from _elimination(
                variant.study.elimination, findings.fitted.get(variant.name, [])
            )


def _variant(variant: Variant) -> str:
    changes = _settings(variant.changes)
    if variant.features:
        changes.append(f"features from {variant.features}")
    return f"“{variant.name}” had {all_of(changes) or 'the same settings'}."
