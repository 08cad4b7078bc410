"""Embedding new patients' slides by the very recipe that a release was calibrated on."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sitecal_client.bags.bag import Bag
from sitecal_client.bags.folder import has_feature_files
from sitecal_client.bags.hdf5 import open_hdf5
from sitecal_client.bags.source import FeatureSource, look_of
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.embedding.recipe import NO_MASK, Recipe, Setup, recipe_of
from sitecal_client.encoders.catalogue import find_encoder
from sitecal_client.folder import SiteFolder
from sitecal_client.release.kept_bags import KeptBags
from sitecal_client.slides.folder import SlideFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.extraction import ExtractionRecord

Progress = Callable[[str, float], None]

_CHANGING = "It is still being written. It can be embedded once it is whole."
_SETUP_OPTION = re.compile(r"--(mpp|weights|batch|trust-publisher-code)\b")


class _SomeoneForgotten(Exception):
    pass


@dataclass
class NewBags(FeatureSource):
    """Only those that this run vouches for, whatever else their folder holds."""

    description: str
    files: dict[str, Path] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # why each other slide has none

    def locate(self, slide: str) -> Path | None:
        return self.files.get(slide)

    def held(self) -> Iterable[str]:
        return self.files

    def open(self, slide: str) -> Bag:
        return open_hdf5(self.files[slide])

    def fingerprint(self, slide: str) -> bytes:
        return bytes(self.files[slide])


def slides_in(root: Path, extraction: ExtractionRecord) -> SlideFolder | None:
    """None if it has features, or no slides. Plain images count only if the release knows them."""
    if not root.is_dir() or has_feature_files(root):
        return None
    slides = SlideFolder(root, whole_only=extraction.tissue_mask != NO_MASK)
    return slides if slides.stamps else None


def embed_new_slides(
    folder: SiteFolder,
    extraction: ExtractionRecord,
    slides: SlideFolder,
    patients: Mapping[str, str],
    *,
    compute: AbstractContextManager[object] | None = None,
    progress: Progress,
) -> NewBags:
    """`patients` says whose each slide is. One that was embedded earlier is not done again."""
    from sitecal_client.embedding.run import embed_sources  # timm takes seconds to import

    recipe = recipe_of(extraction)
    setup, kept = _setup(folder, recipe), KeptBags(folder)

    def attempt() -> NewBags:
        forgotten, bags = Forgotten(folder), NewBags(slides.description)

        def advance(_: str, done: float) -> None:
            if Forgotten(folder).hashes != forgotten.hashes:
                raise _SomeoneForgotten
            progress("Embedding slides", done)

        sources = {}
        for slide, patient in patients.items():
            if forgotten.has_patient(patient):
                bags.faults[slide] = "This site has forgotten its patient."
            elif slides.locate(slide) is None:
                bags.faults[slide] = "It is not in the folder of slides."
            elif slides.has_changed(slide):
                bags.faults[slide] = _CHANGING
            else:
                kept.note(extraction, patient, slide)
                name = kept.name(patient, slide, look_of(slides, slide))
                sources[slide] = replace(slides.source(slide), name=name)
        if not sources:
            return bags
        out = kept.folder(extraction)
        done = embed_sources(list(sources.values()), out, recipe, setup, advance, summarise=False)
        for slide, outcome in zip(sources, done.outcomes, strict=True):
            if slides.has_changed(slide):
                bags.faults[slide] = _CHANGING
            elif outcome.has_bag:
                bags.files[slide] = done.folder.bag(outcome.name)
            else:
                bags.faults[slide] = f"It was not embedded: {_for_a_site(outcome.reason)}"
        return bags

    while True:  # an erasure waits for us, so we stop for it and then resume
        with suppress(_SomeoneForgotten), compute or nullcontext(), kept.being_filled():
            try:
                return attempt()
            except SitecalError as error:
                raise SitecalError(_for_a_site(str(error))) from error


def _setup(folder: SiteFolder, recipe: Recipe) -> Setup:
    """A site never fetches weights by itself."""
    from sitecal_client.encoders.weights import cached_weights

    setup = folder.settings().embedding
    weights = folder.root / setup.weights if setup.weights else None
    if not (weights := weights or cached_weights(find_encoder(recipe.encoder))):
        raise SitecalError(
            f"The release needs the weights of {recipe.encoder} (digest "
            f"{(recipe.weights_sha256 or '')[:12]}), and this user has none. Bring their folder "
            f"here, and name it as `weights` under [embedding] in {folder.settings_file}."
        )
    return setup.model_copy(update={"weights": weights})


def _for_a_site(message: str) -> str:
    """What `sitecal embed` takes as an option, a site takes as a setting."""
    return _SETUP_OPTION.sub(
        lambda option: f"`{option[1].replace('-', '_')}` under [embedding] in site.toml", message
    )
