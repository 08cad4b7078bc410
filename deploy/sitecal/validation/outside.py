"""An outside cohort: cases that belong to none of the study's classes."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from sitecal.validation.manifest import Sources
from sitecal.validation.packed import Packed, Packing, pack_once
from sitecal_client.bags.features import open_features
from sitecal_client.cases.columns import Columns, find_column
from sitecal_client.cases.fields import open_for, wanted_fields
from sitecal_client.cases.table import read_cases
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.presets.library import Change

log = logging.getLogger("sitecal")


@dataclass(frozen=True)
class Outside:
    rows: pd.DataFrame
    features: Path
    _packings: dict[Path, Packing] = field(default_factory=dict)

    def packing_for(self, change: Change, own: Packing, parent: Path) -> Packing | None:
        """None for a variant with another encoder's features, and none of them for this cohort."""
        path = change.outside_features if change.features else self.features
        if path is None:
            return None
        if path not in self._packings:
            slides = list(self.rows["slide"])
            self._packings[path] = pack_once(path, open_features(path), slides, parent / "outside")
        packing = self._packings[path]
        theirs, ours = (Packed(one).store.record for one in (packing, own))
        if differences := theirs.space.differences(ours.space):
            raise SitecalError(
                f"The features in {path} were not made like those in {own.source} "
                f"({'; '.join(differences)}). Extract both in one way."
            )
        return packing


def read_outside(sources: Sources, cohort: pd.DataFrame) -> Outside | None:
    """Its features may lie with the cohort's own."""
    if sources.outside_cases is None:
        if sources.outside_features:
            raise SitecalError("--outside-features needs its table too. Add --outside-cases.")
        return None
    if sources.encoder and sources.outside_features is None:
        raise SitecalError(
            "--encoder embeds only the cohort. Embed the outside cohort with `sitecal embed`, "
            "and give that folder as --outside-features."
        )
    named = {"patient": sources.columns.patient, "slide": sources.columns.slide}
    table = open_for(sources.outside_cases, wanted_fields(sources.columns, None), "")
    held = {
        what: name
        for what, name in named.items()
        if name == "" or (name and find_column(table.header, [name], table.name) is not None)
    }
    columns = Columns(**held, label="", split="", site="")
    rows = read_cases(sources.outside_cases, columns=columns, groups=(), need_labels=False)
    if both := sorted(set(rows["patient"]) & set(cohort["patient"])):
        raise SitecalError(
            f"{sources.outside_cases} lists {listing(both)}, who are in the case table too. "
            "An outside cohort holds other people: remove them, or give them other ids."
        )
    features = sources.outside_features or sources.features
    if missing := open_features(features).require_some(list(rows["slide"])).missing:
        log.warning(
            "Left out of the outside cohort for want of features: %d slide(s), %s.",
            len(missing),
            listing(missing, most=3),
        )
    return Outside(rows[~rows["slide"].isin(missing)].sort_values(["patient", "slide"]), features)
