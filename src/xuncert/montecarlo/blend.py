"""The estimator `"auto"`: a weighted mean of `linear`, `gam` and `forest`, on one design matrix.

With all the weight on one member, it is also `linear` or `gam` for classes.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

from xuncert.montecarlo.basis import BasisRegression
from xuncert.typing import Array

MEMBERS = ("linear", "gam", "forest")
FOREST = RandomForestRegressor(min_samples_leaf=3, max_features=0.5)
CLASS_FOREST = RandomForestClassifier(min_samples_leaf=2)


class Blend(BaseEstimator):  # type: ignore[misc]
    """A weighted mean of the members' predictions, or of their probabilities.

    Args:
        groups: Those of the `Basis` that made the design matrix.
        is_plain: Its columns that `linear` and `forest` use.
        weights: One for each of `MEMBERS`. A member with none is not fitted.
        classifies: Whether the target holds classes.
        alpha: The ridge penalty of `linear` and `gam`; None for their own choice.
        n_estimators: The number of trees.
    """

    def __init__(
        self,
        groups: Array,
        is_plain: Array,
        weights: tuple[float, ...],
        classifies: bool,
        alpha: float | None = None,
        n_estimators: int = 100,
        random_state: int | None = None,
    ) -> None:
        self.groups = groups
        self.is_plain = is_plain
        self.weights = weights
        self.classifies = classifies
        self.alpha = alpha
        self.n_estimators = n_estimators
        self.random_state = random_state

    def fit(self, design: Array, target: Array) -> "Blend":
        self.members_ = [
            (name, weight, self._member(name).fit(self._columns(name, design), target))
            for name, weight in zip(MEMBERS, self.weights, strict=True)
            if weight
        ]
        if self.classifies:
            self.classes_ = self.members_[0][2].classes_
        return self

    def predict(self, design: Array) -> Array:
        return self._mean("predict", design)

    def predict_proba(self, design: Array) -> Array:
        return self._mean("predict_proba", design)

    def _mean(self, method: str, design: Array) -> Array:
        parts = (
            weight * getattr(member, method)(self._columns(name, design))
            for name, weight, member in self.members_
        )
        return np.asarray(sum(parts))

    def _columns(self, name: str, design: Array) -> Array:
        return design if name == "gam" else design[:, self.is_plain]

    def _member(self, name: str) -> Any:
        if name == "forest":
            forest = clone(CLASS_FOREST if self.classifies else FOREST)
            return forest.set_params(n_estimators=self.n_estimators, random_state=self.random_state)
        if self.classifies:
            penalty = 1.0 if self.alpha is None else max(self.alpha, 1e-6)
            return LogisticRegression(C=1 / penalty, max_iter=500, tol=1e-3)
        groups = self.groups if name == "gam" else self.groups[self.is_plain]
        return BasisRegression(groups, self.alpha)
