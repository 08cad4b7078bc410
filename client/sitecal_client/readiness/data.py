"""Checks of the site's settings, table and features."""

import shutil
from contextlib import suppress

import numpy as np
import tomli_w

from sitecal_client.bags.homes import Home
from sitecal_client.bags.records import agree, normalised
from sitecal_client.bags.store import read_through, refusal
from sitecal_client.cases.copies import refuse_copies
from sitecal_client.external.locked import as_run_here
from sitecal_client.external.supplied import SHAPING
from sitecal_client.readiness.finding import Finding, counted, failed, ok, ok_unless, warning
from sitecal_client.readiness.inputs import STAND_INS, AlreadyReported, Inputs
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, UNLABELLED
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.names import FEW, in_words
from sitecal_shared.study import NOT_REPORTED

# Checkpoints, releases, predictions and the ledger need room too.
SPARE_BYTES = 10**9
# The parts of an extraction record that an operator can know, and so declare.
_EXAMPLES = {
    "encoder": '"uni"',
    "pooling": '"cls"',
    "tile_um": "128",
    "stain_normalisation": '"none"',
}


def check_settings(inputs: Inputs) -> Finding:
    settings, root = inputs.settings(), inputs.folder.root
    watch = settings.watch
    watched = (watch.cases, watch.slides, watch.features) if watch else ()
    concerns = [
        f"[watch] names {root / path}, which does not exist. Create it, or correct the path."
        for path in watched
        if path and not (root / path).exists()
    ]
    return ok_unless(concerns, f"The site is {settings.name!r}.")


def check_study(inputs: Inputs) -> Finding:
    study = inputs.given_study()
    if study is None:
        return ok("None given, so the classes are the table's and every setting is the default.")
    if inputs.asked_study is None:
        return ok(
            f"None given, so this checks {study.model.locked}, with {listing(study.classes)}."
        )
    joining = " It is finished, so this site would not train." if inputs.late else ""
    return ok(f"{study.name!r}, with the classes {listing(study.classes)}.{joining}")


def check_table(inputs: Inputs) -> Finding:
    study, cohort = inputs.study_and_cohort()
    counts = np.bincount(cohort.labels[cohort.labels >= 0], minlength=len(study.classes)).tolist()
    kinds = [pair for pair in zip(study.classes, counts, strict=True) if pair[0] not in STAND_INS]
    lacking = [name for name, count in kinds if not count and not study.model.segments]
    kinds = [(name, count) for name, count in kinds if count]
    if study.model.segments:
        kinds = [("with masks", counts[1])]
    for name, code in (("out of domain", OUT_OF_DOMAIN), ("unlabelled", UNLABELLED)):
        if count := int(np.count_nonzero(cohort.labels == code)):
            kinds.append((name, count))
    concerns = []
    if not cohort.has_patient_ids:
        concerns.append(
            "It has no patient ids, so each slide counts as a patient. If a patient has several "
            "slides, the guarantee is false: add a column named 'patient'."
        )
    for group, levels in cohort.levels.items():
        if (levels == study.levels(group).index(NOT_REPORTED)).all():
            concerns.append(
                f"No patient has a value for the study's group {group!r}, so no gap in it can be "
                "measured here. If the table has one under another name, say so in site.toml:\n"
                f"  [columns.groups]\n  {tomli_w.dumps({group: 'your column'}).strip()}"
            )
    patients = counted(len(set(cohort.patients)), "patient")
    return ok_unless(
        concerns,
        f"{patients} with {counted(len(inputs.table()), 'slide')}: "
        f"{', '.join(f'{count:,} {name}' for name, count in kinds)}."
        + (f" It has no {in_words(lacking, FEW)}." if lacking else ""),
    )


def check_features(inputs: Inputs) -> Finding:
    features = inputs.features()
    bags, match = features.bags, features.match
    concerns = []
    if match.missing:
        table = inputs.table()
        lost = (
            table["patient"].nunique()
            - table["patient"][table["slide"].isin(match.found)].nunique()
        )
        concerns.append(
            f"No features for {counted(len(match.missing), 'slide')}: "
            f"{listing(match.missing, 10)}. A study goes on without them, and without "
            f"{counted(lost, 'patient')} left with no slide. Extract them, or correct their names."
        )
    _, copied, unsound = read_through(bags, None) if bags else (None, None, {})
    if (faults := features.faults | unsound) or copied is None:
        return failed("\n".join([str(refusal(faults, match.found)), *concerns]))
    with suppress(AlreadyReported):
        refuse_copies(inputs.study_and_cohort()[1], bags, copied.means)
    tiles = sum(bag.tiles for bag in bags.values())
    return ok_unless(
        concerns, f"Read {counted(len(bags), 'slide')} in full: {counted(tiles, 'tile')}."
    )


def check_probabilities(inputs: Inputs) -> Finding:
    patients, concerns = inputs.supplied(), []
    if missing := patients.missing_slides:
        concerns.append(
            f"No probabilities for {counted(len(missing), 'slide')}: {listing(missing, 10)}. A "
            f"study goes on without them, and without "
            f"{counted(len(patients.without_features), 'patient')} left with none."
        )
    if not as_run_here(inputs.study_and_cohort()[0], patients.source).calibration.gate:
        concerns.append(
            "There will be no domain check, so a case of another disease may be reported. If the "
            "model's tool scores how strange each case is, add that as the column 'ood_score'."
        )
    shaped = sum(split in SHAPING for split in patients.cohort.named_splits)
    return ok_unless(
        concerns,
        f"Of {inputs.model_settings().locked}, for "
        f"{counted(len(patients.cohort) - shaped, 'patient')}. "
        f"{shaped:,} more are marked train or tune, as must be any who trained that model.",
    )


def check_extraction(inputs: Inputs) -> Finding:
    declared = normalised(inputs.settings().extraction)
    recorded = {slide: bag.recorded for slide, bag in inputs.features().bags.items()}
    space = agree(recorded, declared, _width(inputs)).space
    known = ", ".join(f"{part} {value}" for part, value in space if value is not None)
    if absent := [part for part in _EXAMPLES if getattr(space, part) is None]:
        return warning(
            f"Recorded: {known}. Not recorded: {', '.join(absent)}. A study cannot tell whether "
            "other sites differ in these, and two encoders often have one width. Declare your own "
            "values in site.toml, before a study begins:\n  [extraction]"
            + "".join(f"\n  {part} = ...  # as in {_EXAMPLES[part]}" for part in absent)
        )
    return ok(f"Recorded: {known}.")


def check_disk(inputs: Inputs) -> Finding:
    store = inputs.folder.bags
    place = store if store.exists() else inputs.folder.root
    free = shutil.disk_usage(place).free
    has = f"{place} has {_size(free)} free"
    try:
        needed = _store_bytes(inputs)
    except AlreadyReported:
        return warning(f"{has}. Mend the failures above to learn what the features need.")
    need = f"storing the features takes {_size(needed)}" if needed else "the features are stored"
    cure = f"Free some space, or make {store} a link to a folder on a larger disk."
    if needed > free:
        return failed(f"{has}, and {need}. {cure}")
    if needed + SPARE_BYTES > free:
        return warning(f"{has}, and {need}. That leaves under {_size(SPARE_BYTES)}. {cure}")
    return ok(f"{has}, and {need}.")


def _store_bytes(inputs: Inputs) -> int:
    """An earlier store frees nothing, since it stays until the new one is complete."""
    features = inputs.features()
    values = _width(inputs) * sum(bag.tiles for bag in features.bags.values())
    with suppress(SitecalError):  # the extraction record's check has said why
        declared = normalised(inputs.settings().extraction)
        if (
            Home(inputs.folder.bags, features.source, features.match.found, declared)
            .path()
            .exists()
        ):
            return 0
    return values * np.dtype(np.float16).itemsize


def _width(inputs: Inputs) -> int:
    for bag in inputs.features().bags.values():
        return bag.width
    raise AlreadyReported("the features")


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
