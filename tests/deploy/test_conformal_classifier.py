import numpy as np
import pandas as pd
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from sitecal import ConformalClassifier, SitecalError, calibrate

X, NUMBERS = make_classification(900, n_classes=3, n_informative=4, random_state=0)
Y = np.array(["a", "b", "c"])[NUMBERS]
MODEL = LogisticRegression().fit(X[:300], Y[:300])
SEEN, NEW = slice(300, 499), slice(499, None)


def test_sets_equal_mapies():
    ours = ConformalClassifier(MODEL, guarantee="overall").conformalize(X[SEEN], Y[SEEN])
    theirs = SplitConformalClassifier(MODEL, confidence_level=0.9).conformalize(X[SEEN], Y[SEEN])
    # MAPIE's interpolation rule takes the next score at some sizes, so its sets contain ours.
    sets, wider = ours.predict_set(X[NEW]), theirs.predict_set(X[NEW])[1][:, :, 0]
    assert (sets <= wider).all() and (sets == wider).mean() > 0.98


def test_it_agrees_with_the_command_site_by_site():
    probabilities = pd.DataFrame(MODEL.predict_proba(X), columns=MODEL.classes_)
    sites = np.resize(["North", "South", "South"], 900)
    fitted = ConformalClassifier().fit(probabilities[SEEN], Y[SEEN], sites=sites[SEEN])
    table = probabilities.add_prefix("p_").assign(label=Y, site=sites, patient=range(1000, 1900))
    expected = calibrate(table[SEEN]).predict(table[NEW]).sort_values("patient")
    labels = fitted.predict(probabilities[NEW], sites=sites[NEW])
    reported = expected["decision"] == "report"
    assert labels.tolist() == [
        s if r else None for s, r in zip(expected["set"], reported, strict=True)
    ]
    assert 0 < reported.sum() < len(reported)


def test_too_few_patients_report_nothing_and_say_how_many_are_needed():
    fitted = ConformalClassifier(MODEL).fit(X[300:305], Y[300:305])
    assert set(fitted.predict(X[NEW])) == {None}
    assert fitted.certificate().patients_needed == 4


def test_new_parameters_void_the_thresholds():
    fitted = ConformalClassifier(MODEL).fit(X[SEEN], Y[SEEN])
    assert fitted.set_params(alpha=0.01).get_params()["alpha"] == 0.01
    with pytest.raises(SitecalError, match="conformalize"):
        fitted.predict(X[NEW])


def test_mistakes_are_named():
    probabilities = pd.DataFrame(MODEL.predict_proba(X), columns=MODEL.classes_)
    fitted = ConformalClassifier(classes=list("abc")).fit(probabilities, Y, sites=["North"] * 900)
    mistakes = {
        "softmax": lambda: ConformalClassifier().fit(X[:, :3], NUMBERS),
        "classes=": lambda: ConformalClassifier().fit(probabilities.to_numpy(), Y),
        "one value for each row": lambda: ConformalClassifier().fit(probabilities, Y[:5]),
        "none for 'East'": lambda: fitted.predict(probabilities[:1], sites=["East"]),
        "calibrated with sites": lambda: fitted.predict(probabilities[:1]),
        "order": lambda: fitted.predict(probabilities.iloc[:1, ::-1], sites=["North"]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(SitecalError, match=message):
            mistake()
    for_all, each = (fitted.predict_set(probabilities, sites=s) for s in ("North", ["North"] * 900))
    assert (for_all == each).all()


def test_a_randomised_set_is_the_same_whenever_it_is_asked_for():
    fitted = ConformalClassifier(conformity_score="aps")
    probabilities = MODEL.predict_proba(X)
    sets = fitted.fit(probabilities[SEEN], NUMBERS[SEEN]).predict_set(probabilities[NEW])
    assert (fitted.predict_set(probabilities[NEW][::-1])[::-1] == sets).all()
    assert 0.86 < sets[np.arange(len(sets)), NUMBERS[NEW]].mean() < 0.97
