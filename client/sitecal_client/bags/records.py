"""A cohort's extraction record, from what its files say and what the site declares."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from pydantic import ValidationError

from sitecal_shared.errors import SitecalError, explain, listing
from sitecal_shared.extraction import ExtractionRecord, FeatureSpace
from sitecal_shared.text import fold

_SPACE_PARTS = ("encoder", "pooling", "tile_um", "stain_normalisation", "weights_sha256")
_PARTS = (*_SPACE_PARTS, "tool", "tissue_mask", "quantisation")

# Our name for each encoder, and its other names without their punctuation.
_ENCODERS = {
    "uni": ("univ1",),
    "uni2": ("univ2", "uni2h"),
    "conch": ("conchv1",),
    "conch1.5": ("conchv15",),
    "virchow": ("virchowfull",),
    "virchow2": (),
    "gigapath": ("provgigapath",),
    "h-optimus-0": (),
    "h-optimus-1": (),
    "phikon": (),
    "phikon-v2": (),
    "midnight": ("midnight12k",),
    "hibou-b": (),
    "hibou-l": (),
    "ctranspath": (),
    "resnet50": (),
}
_PUNCTUATION = re.compile(r"[^a-z0-9]")
_BY_ALIAS = {
    _PUNCTUATION.sub("", alias): name
    for name, aliases in _ENCODERS.items()
    for alias in (name, *aliases)
}
_STAMP_VERSION = re.compile(r"^stamp-extract-[\d._-]+_")
_STAMP_AUTHOR_OR_HASH = re.compile(r"^(mahmood|xiyuewang)-|-[0-9a-f]{8}$")


@lru_cache(maxsize=256)
def encoder_name(spelling: str) -> str:
    """One name for an encoder, whichever tool or model hub spelt it."""
    name = _STAMP_VERSION.sub("", re.split(r"[/\\]", fold(spelling).rstrip("/\\"))[-1])
    bare = _PUNCTUATION.sub("", _STAMP_AUTHOR_OR_HASH.sub("", name))
    return _BY_ALIAS.get(bare, _token(name))


def normalised(parts: Mapping[str, object]) -> dict[str, object]:
    """The parts that are set, each in the spelling by which records are compared."""
    if unknown := [part for part in parts if part not in _PARTS]:
        raise SitecalError(
            f"An extraction record has no part {listing(unknown)}. Use {listing(_PARTS, 8)}."
        )
    return {part: _spelt(part, value) for part, value in parts.items() if value is not None}


def agree(
    recorded: Mapping[str, Mapping[str, object]], declared: Mapping[str, object], width: int
) -> ExtractionRecord:
    """`recorded` holds each slide's own account; `declared` is already normalised."""
    accounts = {slide: normalised(parts) for slide, parts in recorded.items()}
    agreed = {part: _agree_on(part, accounts, declared.get(part)) for part in _PARTS}
    space = {part: agreed.pop(part) for part in _SPACE_PARTS}
    try:
        return ExtractionRecord.model_validate(
            {"space": FeatureSpace.model_validate({"width": width, **space}), **agreed}
        )
    except ValidationError as error:
        raise SitecalError(f"Correct the extraction record:\n{explain(error)}") from error


def _agree_on(part: str, accounts: Mapping[str, Mapping[str, object]], declared: object) -> object:
    slides_by_value = defaultdict(list)
    for slide, account in accounts.items():
        slides_by_value[account.get(part, declared)].append(slide)
    sides = "".join(
        f"\n  {'not recorded' if value is None else value}: {listing(slides, 3)}"
        for value, slides in list(slides_by_value.items())[:5]
    )
    if declared is not None and set(slides_by_value) != {declared}:
        raise SitecalError(
            f"The declared {part} is {declared}, but feature files record another:{sides}\n"
            "Correct the declaration, or use the features that it describes."
        )
    if len(slides_by_value) > 1:
        cure = "Extract every slide in the same way"
        if None in slides_by_value and len(slides_by_value) == 2:
            cure += f", or declare the {part} if it is the same for all"
        raise SitecalError(f"The feature files differ in their {part}:{sides}\n{cure}.")
    return next(iter(slides_by_value))


def _spelt(part: str, value: object) -> object:
    text = str(value)
    if part == "encoder":
        return encoder_name(text)
    if part == "tile_um":
        try:
            return round(float(text), 2)  # STAMP may store it in single precision
        except ValueError:
            raise SitecalError(f"tile_um is {text!r}. Give a number of microns.") from None
    return _token(text) if part in _SPACE_PARTS else fold(text)


def _token(text: str) -> str:
    return re.sub(r"[^a-z0-9_.+-]+", "-", fold(text)).strip("_.-")
