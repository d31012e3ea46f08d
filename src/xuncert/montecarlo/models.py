"""The models: the user's regressor or classifier, or one of the built-in ones."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier

from xuncert.errors import OptionError
from xuncert.montecarlo.basis import Basis, BasisRegression
from xuncert.montecarlo.blend import CLASS_FOREST, FOREST, MEMBERS, Blend
from xuncert.montecarlo.samples import Samples
from xuncert.montecarlo.seeds import make_random_state, make_rng, subsample
from xuncert.montecarlo.variables import indicator_frame, raw_frame
from xuncert.typing import Array

AUTO = "auto"
BUILT_IN = (AUTO, "gam", "forest", "linear")
_BASIS_SAMPLES = 20_000


class ModelSpec(NamedTuple):
    """An unfitted estimator.

    It has one output for a regression, and else one for the probability of each class.

    Attributes:
        encode: Turns `(sample, layer)` features into the estimator's input.
        classes: The labels that a classifier is given; None for a regression.
    """

    name: str
    estimator: Any
    encode: Callable[[Array], Any]
    classes: Array | None = None

    @property
    def outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    @property
    def is_linear(self) -> bool:
        """Whether a fit is one vector of coefficients on a fixed basis."""
        return isinstance(self.estimator, BasisRegression)

    @property
    def ensemble_size(self) -> int:
        """The number of trees or other members in the estimator; 1 if it is no ensemble."""
        pairs = self.estimator.get_params().items()
        sizes = [v for n, v in pairs if n.endswith("n_estimators") and isinstance(v, int)]
        return max(sizes, default=1)

    @property
    def is_random(self) -> bool:
        """Whether the user left some `random_state` open."""
        return any(_unseeded(self.estimator))

    def parameters(self) -> list[str]:
        return ["alpha"] if isinstance(self.encode, Basis) else list(self.estimator.get_params())

    def estimator_for_run(self, vary: Mapping[str, Any], seed: int, run: int, reseed: bool) -> Any:
        """Clone the estimator, with this run's draw of each varied parameter.

        With `reseed`, each run also gets its own `random_state`.
        """
        drawn = {n: _draw(values, make_rng(seed, "vary", n, run)) for n, values in vary.items()}
        if self.is_linear:
            return BasisRegression(self.estimator.groups, drawn.get("alpha", self.estimator.alpha))
        fresh = clone(self.estimator).set_params(**drawn)
        for name, holder in list(_unseeded(fresh)):
            state = make_random_state(seed, "estimator", name, run * reseed)
            if hasattr(holder, "set_params"):
                holder.set_params(random_state=state)
            else:
                holder.random_state = state
        return fresh

    def fit(self, estimator: Any, design: Any, target: Array) -> Any:
        """Fit to the `(sample, output)` target. Most classifiers refuse a fold of one class."""
        if self.classes is None:
            estimator.fit(design, target[:, 0])
            return estimator
        codes = target.argmax(axis=1)
        estimator = estimator if np.ptp(codes) else DummyClassifier()
        estimator.fit(design, self.classes[codes])
        return estimator

    def predict(self, fitted: Any, design: Any) -> Array:
        """Predict `(row, output)`, and raise unless all are finite."""
        if self.classes is None:
            values = np.asarray(fitted.predict(design), np.float64).reshape(-1, 1)
        else:
            values = _probabilities(fitted, design, self.classes)
        if (finite := np.isfinite(values).all(axis=1).sum()) != len(design) or finite < len(values):
            raise ValueError(f"predict() gave {finite} finite values for {len(design)} rows")
        return values


def classifies(estimator: Any) -> bool:
    is_instance = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
    return is_instance and bool(is_classifier(estimator))


def model_for(estimator: Any, samples: Samples) -> ModelSpec:
    """Check `estimator=`, and choose how the covariates are encoded for it."""
    classes = samples.classes
    if classes is not None and classes.dtype.kind == "f":  # scikit-learn refuses fractions
        classes = classes.astype(str)
    if isinstance(estimator, str) and estimator in BUILT_IN:
        return _built_in(estimator, samples, classes)
    methods = all(hasattr(estimator, name) for name in ("fit", "predict", "get_params"))
    if not methods or isinstance(estimator, type):
        raise OptionError(
            f"estimator= takes {', '.join(map(repr, BUILT_IN))} or an instance of a scikit-learn "
            f"regressor or classifier, such as Ridge(), but got {estimator!r}."
        )
    name = type(estimator).__name__
    if classes is not None and not (classifies(estimator) or hasattr(estimator, "predict_proba")):
        raise OptionError(
            f"{samples.target!r} holds {len(classes)} classes, and {name} is a regressor. Pass a "
            "classifier, or 'auto'. If its values are amounts, give them as plain numbers."
        )
    frame = raw_frame if _encodes_classes(estimator) else indicator_frame
    return ModelSpec(name, estimator, partial(frame, samples.layers), classes)


def _built_in(name: str, samples: Samples, classes: Array | None) -> ModelSpec:
    if name == "forest":
        forest = FOREST if classes is None else CLASS_FOREST
        return ModelSpec(name, forest, partial(indicator_frame, samples.layers), classes)
    features = samples.features[subsample(len(samples), _BASIS_SAMPLES, 0, "basis")]
    basis = Basis(samples.layers, features, curved=name != "linear")
    if name != AUTO and classes is None:
        fit = BasisRegression(basis.groups, None) if name == "gam" else BasisRegression()
        return ModelSpec(name, fit, basis)
    weights = tuple(float(member == name) for member in MEMBERS)  # those of "auto" come later
    blend = Blend(basis.groups, basis.is_plain, weights, classes is not None, n_estimators=15)
    blend.set_params(random_state=None if name == AUTO else 0)
    return ModelSpec(name, blend, basis, classes)


def _probabilities(fitted: Any, design: Any, classes: Array) -> Array:
    """A class that the run did not see gets 0. Scores and votes do, as all are calibrated later."""
    if hasattr(fitted, "predict_proba"):
        own = fitted.predict_proba(design)
    elif hasattr(fitted, "decision_function"):
        scores = np.asarray(fitted.decision_function(design))
        own = softmax(np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores, axis=1)
    else:
        return np.asarray(np.ravel(fitted.predict(design))[:, None] == classes, np.float64)
    values = np.zeros((len(own), len(classes)))
    column = {label: k for k, label in enumerate(classes)}
    values[:, [column[label] for label in fitted.classes_]] = own
    return values


def _unseeded(estimator: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Find each estimator and splitter whose `random_state` is None, also in a search's grid."""
    parameters = estimator.get_params()
    for name, value in parameters.items():
        owner, _, last = name.rpartition("__")
        if last == "random_state" and value is None:
            yield path + name, parameters.get(owner, estimator)
        elif hasattr(value, "split") and getattr(value, "random_state", 0) is None:
            yield path + name, value
        elif last in ("param_grid", "param_distributions"):
            grids = [value] if isinstance(value, Mapping) else value
            lists = (each for grid in grids for each in grid.values() if isinstance(each, list))
            for i, choice in enumerate(itertools.chain.from_iterable(lists)):
                if hasattr(choice, "get_params") and not isinstance(choice, type):
                    yield from _unseeded(choice, f"{path}{name}__{i}__")


def parse_vary(vary: Mapping[str, Any] | None, model: ModelSpec) -> dict[str, Any]:
    """Check that `vary=` gives each parameter a list of values or a SciPy distribution."""
    example = "as in vary={'alpha': [0.1, 1, 10]}"
    if not isinstance(vary or {}, Mapping):
        raise OptionError(f"vary= takes values for each parameter, {example}: {vary!r}")
    for name, options in (vary or {}).items():
        if name not in model.parameters():
            raise OptionError(
                f"vary= names {name!r}, but {model.name} has: {', '.join(model.parameters())}."
            )
        listed = isinstance(options, list | tuple | range | np.ndarray) and len(options)
        if not listed and not hasattr(options, "rvs"):
            raise OptionError(
                f"vary= takes a list or a SciPy distribution for {name!r}, {example}: {options!r}"
            )
    return dict(vary or {})


def _draw(values: Any, rng: np.random.Generator) -> Any:
    if hasattr(values, "rvs"):
        return values.rvs(random_state=rng)
    return clone(values[rng.integers(len(values))], safe=False)


def _encodes_classes(estimator: Any) -> bool:
    """Whether the estimator selects columns or encodes classes, and so needs the raw layers."""
    return any(
        isinstance(value, ColumnTransformer)
        or type(value).__name__.endswith("Encoder")
        or (name.endswith("categorical_features") and not isinstance(value, str | None))
        for name, value in estimator.get_params().items()
    )
