"""What the workers are given: the plan, the checked cases, and where the packed features lie."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from sitecal.validation.dividing import Divided, divide
from sitecal.validation.packed import Packed, Packing
from sitecal.validation.plan import Plan, Variant
from sitecal_client.cases.cohort import Cohort, build_cohort
from sitecal_client.folder import SiteSettings
from sitecal_client.patients import Patients, gather_patients
from sitecal_shared.roles import Role
from sitecal_shared.storage.documents import Document, load_document, save_document

SCRATCH = "scratch"
_MATERIALS, _CASES, _OUTSIDE = "materials.json", "cases.parquet", "outside.parquet"


class Materials(Document):
    plan: Plan
    roles: dict[str, Role]
    packings: dict[str, Packing]  # by digest
    # Each variant's digests, by its name.
    features: dict[str, str]
    outside_features: dict[str, str]


def lay_out(
    out: Path, materials: Materials, cases: pd.DataFrame, outside: pd.DataFrame | None
) -> None:
    save_document(out / SCRATCH / _MATERIALS, materials)
    cases.to_parquet(out / SCRATCH / _CASES, index=False)
    if outside is not None:
        outside.to_parquet(out / SCRATCH / _OUTSIDE, index=False)


class Bench:
    """One process's hold on the materials. Each is read once."""

    def __init__(self, out: Path) -> None:
        self.out, self.scratch = out, out / SCRATCH
        self.materials = load_document(self.scratch / _MATERIALS, Materials)
        self.plan = self.materials.plan
        self._cases = pd.read_parquet(self.scratch / _CASES)
        self._packed = {name: Packed(packing) for name, packing in self.materials.packings.items()}
        self._divided: dict[int, dict[str, Divided]] = {}

    def divided(self, repeat: int) -> dict[str, Divided]:
        if repeat not in self._divided:
            self._divided = {repeat: divide(self._cases, self.plan, self.materials.roles, repeat)}
        return self._divided[repeat]

    def features(self, variant: Variant) -> Packed:
        return self._packed[self.materials.features[variant.name]]

    def patients(self, variant: Variant, cohort: Cohort) -> Patients:
        return self._gathered(cohort, self.features(variant))

    def outside(self, variant: Variant) -> Patients | None:
        packing = self.materials.outside_features.get(variant.name)
        return self._gathered(self._outside, self._packed[packing]) if packing else None

    @cached_property
    def _outside(self) -> Cohort:
        return build_cohort(pd.read_parquet(self.scratch / _OUTSIDE), self.plan.study)

    def _gathered(self, cohort: Cohort, features: Packed) -> Patients:
        settings = SiteSettings(name="validation", cases=self.scratch, features=self.scratch)
        return gather_patients(cohort, features, settings, store_folder=self.scratch)
