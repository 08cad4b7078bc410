"""What a site can say of its uncertainty. SNGP's variance needs training patients of its own."""

from collections.abc import Mapping

from sitecal_shared.arrays import Singles
from sitecal_shared.study import Study


def usable_ood_score(study: Study, posterior: Mapping[str, Singles]) -> str:
    """A gate on a score that is zero for everyone would pass everything."""
    wanted = study.calibration.ood_score
    return (
        "mahalanobis" if wanted == "uncertainty" and _lacks_variance(study, posterior) else wanted
    )


def caveats(study: Study, posterior: Mapping[str, Singles]) -> list[str]:
    if not _lacks_variance(study, posterior):
        return []
    notes = [
        "This site has no training patients, from which SNGP learns its variance. So the "
        "uncertainty here leaves that variance out, and a low epistemic figure means nothing."
    ]
    if usable_ood_score(study, posterior) != study.calibration.ood_score:
        notes.append("For the same reason, its domain score is the Mahalanobis distance.")
    return notes


def _lacks_variance(study: Study, posterior: Mapping[str, Singles]) -> bool:
    return study.model.output == "sngp" and not posterior
