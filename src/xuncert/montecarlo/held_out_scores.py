"""Score the held-out samples of a Monte-Carlo result."""

from typing import Any

import numpy as np
import xarray as xr
from sklearn import metrics

from xuncert.stats.losses import pinball_loss
from xuncert.typing import Array
from xuncert.verification import scores
from xuncert.verification.score_table import SCORES

Variables = dict[str, xr.Variable]
_MEANINGS = {name: score.long_name for name, score in SCORES.items()} | {
    "skill_pinball": "share by which the pinball loss is below that of the samples' own quantiles",
    "skill_log_loss": "share by which the log loss is below that of the classes' shares",
    "accuracy": "share of the samples that have their most likely class",
    "confusion": "number of samples, by observed and most likely class",
}


def amount_scores(forecast: xr.DataArray, observed: Array) -> Variables:
    """Score `(site, quantile)` quantiles. They are NaN at samples that were never held out."""
    table = scores(xr.Dataset({"forecast": forecast, "observed": ("site", observed)}), by=None)
    variables = {str(name): variable for name, variable in table.data_vars.variables.items()}
    for variable in variables.values():
        variable.attrs["long_name"] = f"held out: {variable.attrs['long_name']}"
    levels = forecast["quantile"].values
    tested = observed[np.isfinite(forecast.values[:, 0])]
    reference = pinball_loss(np.quantile(tested, levels), tested, levels).mean()
    skill = 1 - float(table["pinball"]) / reference if reference else np.nan
    return variables | _described({"skill_pinball": skill})


def class_scores(probability: Array, codes: Array) -> Variables:
    """Score `(site, class)` probabilities against each sample's index of its class."""
    tested = np.isfinite(probability[:, 0])
    probability, codes = probability[tested], codes[tested].astype(np.intp)
    labels = np.arange(probability.shape[1])
    events = codes[:, None] == labels
    likeliest = probability.argmax(axis=1)

    def losses(chances: Array) -> Array:
        # Two classes have the same squared error, which counts once in the Brier score of an event.
        brier = np.sum((chances - events) ** 2, axis=1).mean() / (2 if len(labels) == 2 else 1)
        return np.array([-np.log(np.sum(chances * events, axis=1)).mean(), brier])

    own, reference = losses(probability), losses(events.mean(axis=0))
    skills = 1 - own / np.where(reference > 0, reference, np.nan)
    found = {
        "log_loss": own[0],
        "brier": own[1],
        "skill_log_loss": skills[0],
        "brier_skill": skills[1],
        "accuracy": np.mean(likeliest == codes),
    }
    if len(labels) == 2 and np.ptp(codes):
        found["roc_auc"] = metrics.roc_auc_score(codes, probability[:, 1])
        found["average_precision"] = metrics.average_precision_score(codes, probability[:, 1])
    found["n_cases"] = len(codes)
    found["confusion"] = metrics.confusion_matrix(codes, likeliest, labels=labels)
    return _described(found)


def _described(found: dict[str, Any]) -> Variables:
    return {
        name: xr.Variable(
            ("observed_category", "category") if np.ndim(value) else (),
            value,
            {"long_name": f"held out: {_MEANINGS[name]}", "units": "1"},
        )
        for name, value in found.items()
    }
