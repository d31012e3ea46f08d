"""Gather what the runs say of the samples that they held out, for the models of the error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from xuncert.errors import OptionError
from xuncert.montecarlo.geometry import held_out_distances, metric_positions
from xuncert.montecarlo.runs.fit import FIRST_RUNS, RunConfig
from xuncert.montecarlo.runs.loop import RunLoop
from xuncert.montecarlo.runs.residuals import ResidualMoments
from xuncert.montecarlo.seeds import subsample
from xuncert.montecarlo.splits import random_folds
from xuncert.typing import Array

_MIN_HELD_OUT = 5
_FAR = 1.5
"""Folds are blocks if a held-out sample is this many times as far from the rest as is usual."""
_CLOSE_REPEATS = 2
_MOST_MEASURED = 2000


class HeldOut(NamedTuple):
    """The samples that some run held out. Values are `(sample, output)`, on the model's scale.

    Attributes:
        tested: Their indices among all samples.
        folds: The fold of each: the first run that held it out, modulo `FIRST_RUNS`.
        prediction: The mean over the runs that held it out.
        close: The same from runs that saw its neighbours, as the map has seen a cell's. It differs
            from `prediction` if that comes from spatial blocks.
        influence: By fold, how much that fold's values move the prediction at the other samples.
    """

    tested: Array
    folds: Array
    target: Array
    prediction: Array
    close: Array
    influence: dict[int, Array]

    def close_prediction(self, without_fold: int | None) -> Array:
        """`close`, as it would be had no run seen the fold.

        A flexible model passes a sample's value on to the residuals of its neighbours. Kriged
        back, they would make the sample's held-out error too small.
        """
        if without_fold is None:
            return self.close
        return self.close - self.influence.get(without_fold, 0)


def gather_held_out(moments: ResidualMoments, target: Array) -> HeldOut:
    tested = np.flatnonzero(moments.runs)
    if len(tested) < _MIN_HELD_OUT:
        raise OptionError(
            f"resample= holds out {len(tested)} points in all, and the error model needs at least "
            f"{_MIN_HELD_OUT}. Use splits that test more."
        )
    folds = moments.first_run[tested] % FIRST_RUNS
    influence = {run: values[tested] for run, values in _influence(moments).items()}
    if np.bincount(folds).max() > len(folds) - 2:  # one run tested nearly all the samples
        folds, influence = np.arange(len(folds)) % FIRST_RUNS, {}
    prediction = (target - moments.mean)[tested]
    return HeldOut(tested, folds, target[tested], prediction, prediction, influence)


def with_close_predictions(held: HeldOut, loop: RunLoop, config: RunConfig) -> HeldOut:
    """If the samples were held out in blocks, predict them again from random folds.

    The map has learnt part of each block's error already, so kriging the blocks' residuals onto it
    would count that part twice.
    """
    positions = metric_positions(loop.samples.sites)[held.tested]
    chosen = subsample(len(positions), _MOST_MEASURED, 0, "probes")
    distinct = np.unique(positions, axis=0)
    usual = KDTree(distinct).query(positions[chosen], [2])[0].mean()
    if len(distinct) < 2 or held_out_distances(positions, held.folds, chosen).mean() < _FAR * usual:
        return held
    moments = ResidualMoments.empty(loop.arrays.target.shape, keep=False)
    splits = random_folds(loop.samples, _CLOSE_REPEATS, config.seed)
    loop.validate(replace(config, noises=()), splits, moments)
    return held._replace(close=(loop.arrays.target - moments.mean)[held.tested])


def _influence(moments: ResidualMoments) -> dict[int, Array]:
    """Compare each first run's fit at its training samples with that of the other first runs."""
    if len(moments.first_fits) < 3:
        return {}
    fits = np.array(moments.first_fits)
    known = np.isfinite(fits)
    total, count = np.nansum(fits, axis=0), known.sum(axis=0)
    others = (total - fits) / np.maximum(count - 1, 1)
    return dict(enumerate(np.where(known & (count > 1), others - fits, 0)))
