"""Choose the weights of the members of `"auto"`, from how each predicts held-out samples."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import clone

from xuncert.montecarlo.blend import MEMBERS
from xuncert.montecarlo.experiment import Experiment
from xuncert.montecarlo.geometry import metric_positions
from xuncert.montecarlo.held_out import HeldOut, gather_held_out, with_close_predictions
from xuncert.montecarlo.kriging.out_of_fold import weigh_members
from xuncert.montecarlo.runs.fit import RunConfig
from xuncert.montecarlo.runs.loop import RunLoop
from xuncert.montecarlo.runs.residuals import ResidualMoments
from xuncert.montecarlo.samples import COORDINATE
from xuncert.typing import Array

_TRIAL_RUNS = 20
_TRIAL_SAMPLES = 100
"""If the first runs test fewer samples than this, all the runs are needed."""
_LEAST_WEIGHT = 0.03
_TREES_IN_ALL = 1500
"""The map is a mean over the runs, so many runs can each do with a small forest."""
_FEWEST_TREES, _MOST_TREES, _TRIAL_TREES = 15, 100, 30
_PRIOR_SAMPLES = 3
"""Each member of a classifier starts as the best one for so many samples."""


def with_stacked_weights(experiment: Experiment, loop: RunLoop) -> Experiment:
    """Try each member on the first splits, and return the experiment with the weighted model."""
    config, scheme = experiment.config, experiment.validation
    if all(layer.source == COORDINATE for layer in experiment.samples.layers):
        # Curves and trees of the coordinates would draw stripes. Kriging does that job better.
        return replace(experiment, config=_with_weights(config, np.eye(len(MEMBERS))[0], 1))
    first = list(itertools.islice(scheme.splits(), _TRIAL_RUNS))
    if sum(len(split.test) for split in first) >= min(_TRIAL_SAMPLES, len(loop.samples)):
        scheme = scheme._replace(runs=len(first), splits=lambda: iter(first))
    members = []
    for alone in np.eye(len(MEMBERS)):
        own = _with_weights(config, alone, _TRIAL_TREES)
        moments = ResidualMoments.empty(loop.arrays.target.shape, keep=False)
        loop.validate(own, scheme, moments)
        members.append(gather_held_out(moments, loop.arrays.target))
        if experiment.can_krige and config.model.classes is None:
            members[-1] = with_close_predictions(members[-1], loop, own)
    if config.model.classes is not None:
        weights = _mixture_weights(members)
    elif experiment.can_krige:
        weights = weigh_members(members, metric_positions(loop.samples.sites)[members[0].tested])
    else:
        weights = weigh_members(members, None)
    weights = np.where(weights >= _LEAST_WEIGHT * weights.sum(), weights, 0)
    weights = weights if weights.any() else np.ones(len(MEMBERS))
    trees = int(np.clip(_TREES_IN_ALL // experiment.resampling.runs, _FEWEST_TREES, _MOST_TREES))
    return replace(experiment, config=_with_weights(config, weights / weights.sum(), trees))


def _with_weights(config: RunConfig, weights: Array, trees: int) -> RunConfig:
    blend = clone(config.model.estimator)
    blend.set_params(weights=tuple(weights.tolist()), n_estimators=trees)
    return replace(config, model=config.model._replace(estimator=blend))


def _mixture_weights(members: Sequence[HeldOut]) -> Array:
    """The weights of the mixture with the least held-out log loss, by expectation-maximisation."""
    chances = np.array([(each.prediction * each.target).sum(axis=1) for each in members]).T
    chances = np.maximum(chances, 0) + 1 / len(chances)
    weights = np.ones(len(members))
    for _ in range(100):
        weights = weights * (chances / (chances @ weights)[:, None]).sum(axis=0) + _PRIOR_SAMPLES
    return np.asarray(weights / weights.sum())
