"""What is guaranteed for each class, with classes that fare alike said once."""

from sitecal_shared.conformal.guarantee import ClassGuarantee, Guarantee
from sitecal_shared.conformal.phrases import count

_SAFEST_FIRST = ("own", "pooled", "always", "federation", "none")


def class_by_class(guarantee: Guarantee) -> dict[str, list[str]]:
    """Under each kind of protection, a line for each number of patients, from the most."""
    alike: dict[str, dict[str, list[str]]] = {}
    for part in sorted(
        guarantee.classes, key=lambda p: (_SAFEST_FIRST.index(p.basis), -p.patients)
    ):
        name = part.label if part.level is None else f"{part.label} ({part.level})"
        lines = alike.setdefault(part.sentence, {})
        lines.setdefault(_patients(part, guarantee), []).append(name)
    return {
        sentence: [f"{patients}: {'; '.join(names)}" for patients, names in lines.items()]
        for sentence, lines in alike.items()
    }


def _patients(part: ClassGuarantee, guarantee: Guarantee) -> str:
    has = count(part.patients, "calibration")
    if part.patients_needed and part.basis != "pooled" and guarantee.mode != "overall":
        return f"{has}, {part.patients_needed:,} more needed"
    return has
