"""MAPIE on stored probabilities."""

import numpy as np
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin


class Stored(ClassifierMixin, BaseEstimator):
    """A model whose input is its output."""

    def fit(self, probabilities, labels=None):
        self.n_features_in_ = probabilities.shape[1]
        self.classes_ = np.arange(self.n_features_in_)
        return self

    def predict_proba(self, probabilities):
        return probabilities

    def predict(self, probabilities):
        return probabilities.argmax(axis=1)


def conformalized(probabilities, labels, alphas, **options):
    levels = [1 - alpha for alpha in alphas]
    oracle = SplitConformalClassifier(Stored().fit(probabilities), levels, prefit=True, **options)
    return oracle.conformalize(probabilities, labels)
