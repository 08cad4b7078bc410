"""Slides given to a simulation in place of features."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from sitecal_client.bags.folder import FeatureFolder, has_feature_files
from sitecal_client.cases.reading import GivenTable
from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.encoders.naming import name_and_weights
from sitecal_client.slides.finding import require_distinct_names
from sitecal_client.slides.folder import SlideFolder
from sitecal_server.rounds.ongoing import Progress
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.settings_file import validated

log = logging.getLogger("sitecal")


def as_features(
    given: GivenTable,
    slides: Sequence[str],
    bags: Path,
    encoder: str | PathLike[str] | None,
    embedding: Mapping[str, object],
    progress: Progress,
) -> tuple[GivenTable, Setup | None, Progress]:
    """With an encoder, slides are embedded into `bags`. Also gives the rest of the progress bar."""
    if encoder is None:
        refuse_slides(given)
        return given, None, progress
    setup = validated(Setup, embedding, source="the embedding options")
    name, weights = name_and_weights(encoder, setup.weights)
    recipe, setup = Recipe(encoder=name), setup.model_copy(update={"weights": weights})
    embed_listed(given, slides, bags, recipe, setup, part_of(progress, 0, 0.5))
    return bags, setup, part_of(progress, 0.5, 1)


def part_of(progress: Progress, start: float, end: float) -> Progress:
    return lambda doing, done: progress(doing, start + (end - start) * done)


def refuse_slides(features: GivenTable) -> None:
    if not isinstance(features, Path) or not features.is_dir() or has_feature_files(features):
        return
    if held := list(SlideFolder(features).held()):
        raise SitecalError(
            f"{features} holds slides or images ({listing(held, 2)}), and no .h5 or .pt feature "
            "files. To embed them, add --encoder with a name from `sitecal encoders`, or a folder "
            "of weights. To train on their pixels, add --set model.head=tile, or --set "
            "model.head=decoder if they have masks."
        )


def embed_listed(
    folder: GivenTable,
    slides: Sequence[str],
    out: Path,
    recipe: Recipe,
    setup: Setup,
    progress: Progress,
) -> None:
    """Only the slides that the table lists. Bags from an earlier attempt are kept."""
    from sitecal_client.embedding.run import embed_sources  # torch takes seconds to import

    found = None
    if isinstance(folder, Path) and folder.is_dir():
        # The pictures beside features are masks, and no patches.
        found = SlideFolder(folder, whole_only=has_feature_files(folder), skip=out)
    if not found or not found.stamps:
        raise SitecalError(
            "--encoder is for a folder of slides, and --features names none. Check that path, or "
            "leave out --encoder."
        )
    sources = {slide: found.source(slide) for slide in found.require_some(slides).found}
    require_distinct_names(sources.values())
    done = embed_sources(list(sources.values()), out, recipe, setup, progress)
    outcomes = dict(zip(sources, done.outcomes, strict=True))
    if failed := [one for one in done.outcomes if not one.has_bag]:
        said = (
            f"{len(failed):,} slide(s) could not be embedded, such as {failed[0].name}: "
            f"{failed[0].reason} All are in {done.folder.summary}."
        )
        if len(failed) == len(outcomes):
            raise SitecalError(said)
        log.warning("%s", said)
    bags = FeatureFolder(out)
    lacking = (slide for slide in slides if slide not in outcomes or not outcomes[slide].has_bag)
    if stale := [slide for slide in lacking if bags.locate(slide)]:
        raise SitecalError(
            f"{out} holds earlier bags for {listing(stale, 3)}, whose slides are now missing or "
            "refused. Remove those bags, or choose another --out."
        )
