"""Define the terms of the regressions, and compute those that come from the forecast itself.

A *covariate* is the raw forecast's centre or one of the user's predictors. The local terms, which
come from the history, are computed in `local_statistics.py`.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xuncert.calibration.blending import MODEL_PREFIX
from xuncert.stats.smoothing import Neighbourhoods, reach_of
from xuncert.typing import Array

GAUGED, UNGAUGED = range(2)
"""The model for places that have observations in the history, and the model for the others."""
OFFSET, SIZE = "offset", "size"
"""The fields that the local terms of the shift and of the size add up to. Terms of the shift that
multiply a time feature go to a field with that feature's name."""
CENTRE = "raw centre"
"""The first covariate. No predictor has a space in its name."""
LOCAL_RADII, FORECAST_RADII = (1, 3, 9), (1, 3)
"""The neighbourhoods over which the history, and the forecast itself, are averaged."""
LOCAL_HALO, FORECAST_HALO = reach_of(max(LOCAL_RADII)), reach_of(max(FORECAST_RADII))


class Term(NamedTuple):
    """One column of a regression's design matrix.

    Attributes:
        name: Unique within a regression. The names of forecast terms are saved in calibrations.
            A product joins the names of its factors with ` * `.
        group: What the term corrects, in the words that the user reads in `choice`.
        only: `GAUGED` or `UNGAUGED`, if only that model has the term.
        positive: Whether a negative coefficient would make no sense.
    """

    name: str
    group: str
    only: int | None = None
    positive: bool = False

    @property
    def factors(self) -> list[str]:
        return self.name.split(" * ")

    @property
    def is_basic(self) -> bool:
        """Whether a forecast term is an input in its own right, and no function of other terms."""
        is_derived = self in (ABSOLUTE_ANOMALY, ALL_ON_BOUND, *NEIGHBOUR_TERMS)
        return len(self.factors) == 1 and not is_derived and not self.name.startswith("absence")

    def covariates(self) -> set[str]:
        """The covariates that a forecast term is computed from."""
        parts = (factor.partition(" ") for factor in self.factors)
        found = {
            name
            for role, _, name in parts
            if role in ("anomaly", "value", "local_mean", "level", "departure", "absence")
        }
        return found | ({CENTRE} if self.name == ABSOLUTE_ANOMALY.name else set())


PLACE, MODEL_WEIGHTS = "place", "weights of the models"
CONSTANT = Term("constant", "overall bias")
SPREAD = Term("spread", "bias by spread")
ABSOLUTE_ANOMALY = Term("distance", "unusual forecasts", GAUGED)
ON_BOUND, ALL_ON_BOUND = (Term(name, "forecasts on a bound") for name in ("bounded", "all bounded"))
NEIGHBOUR_TERMS = tuple(
    Term(f"nearby {name}", "neighbouring cells", GAUGED)
    for name in (*(f"anomaly {radius}" for radius in FORECAST_RADII), "spread")
)


def is_model(covariate: str) -> bool:
    """Whether the covariate is one of several models: its own centre minus the pooled one."""
    return covariate.startswith(MODEL_PREFIX)


def covariate_term(role: str, covariate: str) -> Term:
    """Make the term for a covariate's `"local_mean"`, its `"anomaly"` from that, or its `"value"`.

    The gauged model has the first two. The ungauged model knows no local mean, and has the third.
    """
    group = "bias by forecast value" if covariate == CENTRE else f"predictor {covariate}"
    return Term(f"{role} {covariate}", group, UNGAUGED if role == "value" else GAUGED)


ANOMALY = covariate_term("anomaly", CENTRE)


def level_term(covariate: str) -> Term:
    """A covariate's local mean, as an input of the forest. It tells the places apart."""
    return Term(f"level {covariate}", PLACE, GAUGED)


def list_forecast_terms(covariates: Sequence[str], time_features: Sequence[str]) -> list[Term]:
    """List the terms that come from the forecast being calibrated, and from its date."""
    models = [name for name in covariates if is_model(name)]
    covariates = [name for name in covariates if not is_model(name)]
    terms = [covariate_term(role, name) for name in covariates for role in ("anomaly", "value")]
    terms += [Term(f"departure {name}", MODEL_WEIGHTS) for name in models]
    terms += [Term(f"absence {name}", "missing models") for name in models]
    terms = [SPREAD, ABSOLUTE_ANOMALY, *terms, *NEIGHBOUR_TERMS, ON_BOUND, ALL_ON_BOUND]
    terms += [level_term(name) for name in covariates]
    centre, *predictors = (f"anomaly {name}" for name in covariates)
    if "daily_cos" in time_features:
        terms += [Term(name, "time of day") for name in ("daily_cos", "daily_sin")]
    if "annual_cos" in time_features:
        for wave in ("cos", "sin"):
            annual = f"annual_{wave}"
            terms += [
                Term(annual, "season"),
                Term(f"annual_cos * {annual}", "shape of the season"),
                Term(f"{centre} * {annual}", "season in the slope", GAUGED),
                Term(f"spread * {annual}", "season in the effect of the spread"),
                *(Term(f"{each} * {annual}", "interactions", GAUGED) for each in predictors),
            ]
    pairs = itertools.combinations([centre, *predictors[:_MOST_INTERACTING]], 2)
    return terms + [Term(" * ".join(pair), "interactions", GAUGED) for pair in pairs]


_MOST_INTERACTING = 10


class ForecastInputs(NamedTuple):
    """What the forecast terms of some cases are computed from. All values are centred and scaled.

    Attributes:
        covariates: By name, the value in each case.
        local_means: By covariate, its mean in the history at each case's place; NaN if ungauged.
        spread: The forecast's spread.
        on_bound: From `Summary.share_on_bound`.
        neighbour_terms: `(term, case)`, from `compute_neighbour_terms`.
        time: By name, the time features of each case.
        stand_ins: From `fit_stand_ins`.
    """

    covariates: Mapping[str, Array]
    local_means: Mapping[str, Array]
    spread: Array
    on_bound: Array
    neighbour_terms: Array
    time: Mapping[str, Array]
    stand_ins: Mapping[str, Array]

    def compute(self, name: str) -> Array:
        """Compute one forecast term. It is 0 where a local mean is missing."""
        first, _, second = name.partition(" * ")
        if second:
            return np.asarray(self.compute(first) * self.compute(second))
        if name in self.time:
            return self.time[name]
        if name == SPREAD.name:
            return self.spread
        if name in (ON_BOUND.name, ALL_ON_BOUND.name):
            return self.on_bound if name == ON_BOUND.name else np.trunc(self.on_bound)
        if name == ABSOLUTE_ANOMALY.name:
            return np.asarray(np.abs(self.compute(ANOMALY.name)))
        role, covariate = name.split(" ", 1)
        if role == "nearby":
            return np.asarray(self.neighbour_terms[[t.name for t in NEIGHBOUR_TERMS].index(name)])
        if role == "absence":
            return np.isnan(self.covariates[covariate]).astype(self.spread.dtype)
        if role == "departure":
            return np.asarray(np.nan_to_num(self._unusual(covariate) - self.missing_models()))
        values = (self.local_means if role == "level" else self.covariates)[covariate]
        values = values - self.local_means[covariate] if role == "anomaly" else values
        if covariate == CENTRE and role != "level" and any(map(is_model, self.covariates)):
            values = values + self.missing_models()
        if not (known := np.isfinite(values)).all() and name in self.stand_ins:
            return np.where(
                known, values, self.stand_ins[name][0] * self.compute(f"{role} {CENTRE}")
            )
        return np.where(known, values, 0)

    def missing_models(self) -> Array:
        """What to add to a pooled forecast, so that it has the same bias whichever models it has.

        Without a model that is usually high, each of the others lies unusually far above the pool.
        """
        unusual = np.array([self._unusual(name) for name in self.covariates if is_model(name)])
        return np.asarray(
            np.nansum(unusual, 0) / np.maximum(np.isfinite(unusual).sum(0), 1), self.spread.dtype
        )

    def _unusual(self, model: str) -> Array:
        return np.asarray(self.covariates[model] - np.nan_to_num(self.local_means[model]))


def fit_stand_ins(covariates: Mapping[str, Array], local_means: Array) -> dict[str, Array]:
    """Regress each predictor's anomaly and value on those of the centre, to fill its gaps from.

    A predictor often repeats the centre, and their coefficients then cancel. Its usual value in a
    gap would leave the centre's alone. Each term gets its slope, and then its row of a square root
    of the residuals' covariance.
    """
    names = [name for name in covariates if name == CENTRE or not is_model(name)]
    found: dict[str, Array] = {}
    for role, means in (("value", np.zeros_like(local_means)), ("anomaly", local_means)):
        columns = (
            values - mean
            for (name, values), mean in zip(covariates.items(), means, strict=True)
            if name in names
        )
        rows = np.array([column.ravel() for column in columns])
        known = np.isfinite(rows[1:] + rows[0])
        x, y = (np.where(known, each, 0) for each in (rows[0], rows[1:]))
        slopes = (x * y).sum(1) / ((x * x).sum(1) + 1e-30)
        left, counts = y - slopes[:, None] * x, known.astype(y.dtype)
        variances, axes = np.linalg.eigh(left @ left.T / (counts @ counts.T).clip(1))
        table = np.column_stack([slopes, axes * np.sqrt(variances.clip(0))])
        found |= {f"{role} {name}": row for name, row in zip(names[1:], table, strict=True)}
    return found


def compute_neighbour_terms(fields: Array, neighbours: Neighbourhoods) -> Array:
    """Compute `NEIGHBOUR_TERMS`: the mean of a place's neighbours, minus the place's own value.

    `fields` is `(2, ..., place)`: the anomaly of the centre, and the spread.
    """
    known = np.isfinite(fields[0])
    anomaly, spread = np.where(known, fields, 0)
    weights = known.astype(fields.dtype)
    wide, close = neighbours.means(anomaly, weights, FORECAST_RADII, anomaly)
    (mean_spread,) = neighbours.means(spread, weights, FORECAST_RADII[-1:], spread)
    return np.asarray(np.stack([close - anomaly, wide - anomaly, mean_spread - spread]) * weights)


def relative_spread(spread: Array, mean_spread: Array) -> Array:
    """Divide each case's spread by the mean spread, and clip the ratio to 0.02..1."""
    return np.asarray(np.clip((spread + 1e-30) / (mean_spread + 1e-30), 0.02, 1))
