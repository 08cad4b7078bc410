"""One slide under two patients' ids, which could both train the model and calibrate it."""

from collections.abc import Iterable

from sitecal_client.cases.cohort import Cohort
from sitecal_shared.arrays import Floats
from sitecal_shared.errors import SitecalError, listing


def refuse_copies(cohort: Cohort, slides: Iterable[str], means: Floats) -> None:
    """`means` has a row for each of `slides`. Patches may be alike by chance, as blank ones are."""
    if cohort.of_items or not cohort.has_patient_ids:
        return
    owners = zip(cohort.patients, cohort.slides, strict=True)
    whose = {slide: patient for patient, own in owners for slide in own}
    first: dict[bytes, str] = {}
    pairs = []
    for slide, mean in zip(slides, means, strict=True):
        if (
            slide in whose
            and whose[twin := first.setdefault(mean.tobytes(), slide)] != whose[slide]
        ):
            pairs.append(f"{twin} and {slide}")
    if pairs:
        raise SitecalError(
            f"{len(pairs):,} pair(s) of slides have identical features and different patients: "
            f"{listing(pairs, 3)}. A copy could train the model and then pass for a new patient. "
            "Give each pair one patient id, or remove a copy from the case table."
        )
