"""Conformal sets for any classifier, in scikit-learn's manner."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sitecal_client.cases.splits import keyed_uniform
from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.calibration import Calibration, conformalize
from sitecal_shared.conformal.federation import federation_floors, score_histograms
from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.conformal.patients import Decisions, Scores
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.seeds import derived_bytes
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study


class Fitted(Protocol):
    def predict_proba(self, cases: Any, /) -> ArrayLike: ...


@dataclass(eq=False)
class ConformalClassifier:
    """Each row is one patient. `estimator` is already fitted; without one, X is probabilities.

    `classes` names the columns of the probabilities. By default they are the estimator's
    `classes_`, or the columns of a DataFrame, or 0, 1, 2…
    """

    estimator: Fitted | None = None
    _: KW_ONLY
    alpha: float = 0.1
    guarantee: Literal["auto", "overall", "class"] = "auto"
    conformity_score: str = "lac"
    pac_delta: float | None = None
    classes: Sequence[object] | None = None
    random_state: int = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **parameters: Any) -> Self:
        """Thresholds are dropped, since they were set under the old parameters."""
        vars(self).update(vars(type(self)(**self.get_params() | parameters)))
        vars(self).pop("calibrations_", None)
        return self

    def conformalize(self, X: Any, y: ArrayLike, *, sites: ArrayLike | None = None) -> Self:
        """On patients whom the model has not seen. With `sites`, each gets its own thresholds."""
        probabilities = self._probabilities(X)
        self.classes_: NDArray[Any] = self._classes(X, probabilities.shape[1])
        self._columns = list(getattr(X, "columns", ()))
        self._require_width(probabilities)
        chosen = {"alpha": self.alpha, "guarantee": self.guarantee, "score": self.conformity_score}
        study = validated(
            Study,
            {
                "classes": [str(name) for name in self.classes_],
                "calibration": {**chosen, "pac_delta": self.pac_delta},
            },
            source=type(self).__name__,
        )
        scores = self._scores(probabilities, self._labels(y, len(probabilities)))
        parts = {site: scores.take(rows) for site, rows in _by_site(sites, len(scores)).items()}
        histograms = score_histograms(scores, study, gate=None)
        floors = federation_floors(histograms, sites=len(parts), alpha=self.alpha)
        self.calibrations_ = {site: conformalize(own, study, floors) for site, own in parts.items()}
        return self

    fit = conformalize

    def predict_set(self, X: Any, *, sites: ArrayLike | None = None) -> Flags:
        """Patients × classes: whether each class is in the patient's set."""
        return self._decide(X, sites).sets

    def predict(self, X: Any, *, sites: ArrayLike | None = None) -> NDArray[np.object_]:
        """The label to report, or None for a patient who is referred."""
        decisions = self._decide(X, sites)
        labels = np.full(len(decisions.sets), None, dtype=object)
        reported = decisions.reported
        labels[reported] = self.classes_[decisions.sets[reported].argmax(axis=1)]
        return labels

    def certificate(self, site: object = None) -> Guarantee:
        """What holds, class by class, and how many more patients would make it hold."""
        return self._calibration(site).guarantee

    def thresholds(self, site: object = None) -> Floats:
        """For each class, the highest score that puts it in the set."""
        return np.array(self._calibration(site).thresholds[0])

    def _decide(self, X: Any, sites: ArrayLike | None) -> Decisions:
        probabilities = self._probabilities(X)
        by_site = _by_site(sites, len(probabilities))
        calibrations = [self._calibration(site) for site in by_site]
        self._require_width(probabilities)
        if self._columns and list(getattr(X, "columns", self._columns)) != self._columns:
            raise SitecalError(
                f"conformalize was given the columns {listing(self._columns)}. Give the same ones, "
                "in that order."
            )
        scores = self._scores(probabilities, None)
        decisions = calibrations[0].predict(scores)
        for calibration, rows in list(zip(calibrations, by_site.values(), strict=True))[1:]:
            decisions = decisions.replacing(rows, calibration.predict(scores.take(rows)))
        return decisions

    def _calibration(self, site: object) -> Calibration:
        if not hasattr(self, "calibrations_"):
            raise SitecalError("There are no thresholds yet. Call conformalize(X, y) first.")
        if site not in self.calibrations_:
            known = listing(name for name in self.calibrations_ if name is not None)
            if site is None:
                raise SitecalError(
                    f"It was calibrated with sites, and each has its own thresholds. Say which of "
                    f"{known} is meant: sites= takes one for each row, or one name for all."
                )
            raise SitecalError(
                f"There are thresholds for the sites {known}, and none for {site!r}. Give each "
                "patient's site, and calibrate a new site on its own patients."
                if known
                else "It was calibrated without sites. Leave them out, or calibrate with them."
            )
        return self.calibrations_[site]

    def _probabilities(self, X: Any) -> Floats:
        given = X if self.estimator is None else self.estimator.predict_proba(X)
        probabilities = np.asarray(given, dtype=np.float64)
        if probabilities.ndim != 2 or not len(probabilities):
            raise SitecalError("Give a row for each patient, with a probability for each class.")
        within = (probabilities >= 0) & (probabilities <= 1)
        if not (within.all() and np.allclose(probabilities.sum(axis=1), 1, atol=0.05)):
            raise SitecalError("Each row must be probabilities that sum to 1. Apply a softmax.")
        return probabilities

    def _classes(self, X: Any, count: int) -> NDArray[Any]:
        found = getattr(X, "columns", None)
        if self.estimator is not None:
            found = getattr(self.estimator, "classes_", None)
        return np.asarray(next(n for n in (self.classes, found, range(count)) if n is not None))

    def _require_width(self, probabilities: Floats) -> None:
        if probabilities.shape[1] != len(self.classes_):
            raise SitecalError(
                f"There are {probabilities.shape[1]} columns of probabilities, but the classes "
                f"are {listing(self.classes_)}. Give one column for each."
            )

    def _labels(self, y: ArrayLike, count: int) -> Ints:
        labels = _one_each(y, count, "y")
        position = {name: at for at, name in enumerate(self.classes_.tolist())}
        if unknown := set(labels) - position.keys():
            raise SitecalError(
                f"y holds {listing(sorted(map(str, unknown)))}, but the classes are "
                f"{listing(self.classes_)}. Name the columns of the probabilities with classes=."
            )
        return np.array([position[label] for label in labels])

    def _scores(self, probabilities: Floats, labels: Ints | None) -> Scores:
        if self.conformity_score == "lac":
            return Scores.of(probabilities, labels)
        # Keyed to the row, so that asking again cannot change a set.
        rows = [row.tobytes().hex() for row in probabilities]
        noise = keyed_uniform(derived_bytes(self.random_state, "split key"), rows, "aps")
        return Scores.of(probabilities, labels, noise=noise)


def _one_each(values: ArrayLike, count: int, name: str) -> list[Any]:
    if np.shape(values) != (count,):
        raise SitecalError(f"{name} has the shape {np.shape(values)}. Give one value for each row.")
    return list(np.asarray(values).tolist())


def _by_site(sites: ArrayLike | None, count: int) -> dict[object, Flags]:
    if sites is None:
        return {None: np.ones(count, dtype=np.bool_)}
    codes: dict[object, int] = {}
    given = _one_each(np.full(count, sites) if np.ndim(sites) == 0 else sites, count, "sites")
    if any(site is None or site != site for site in given):
        raise SitecalError("sites has a missing value. Give every patient's site.")
    numbers = np.array([codes.setdefault(site, len(codes)) for site in given])
    return {site: numbers == code for site, code in codes.items()}
