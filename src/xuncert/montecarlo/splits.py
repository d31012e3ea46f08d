"""Split the samples into a training set and a test set for each run.

The schemes are k-fold, spatial block k-fold, hold-out, bootstrap and scikit-learn's splitters.
"""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xuncert.cube.grid import is_geographic
from xuncert.errors import LimitError, OptionError
from xuncert.montecarlo import geometry
from xuncert.montecarlo.samples import Samples
from xuncert.montecarlo.seeds import make_random_state, make_rng
from xuncert.montecarlo.spatial_blocks import block_folds, default_block_size, match_block_size
from xuncert.typing import Array

Positions = Callable[[], Array | None]
"""Gives some of the positions to be predicted. It reads rasters, so it is called only if needed."""
SCHEMES = ("auto", "kfold", "holdout", "spatial", "bootstrap", "none")
MAX_RUNS = 100_000
_DEFAULT_RUNS = 100
_DEFAULT_FOLDS = 10
_HOLDOUT_SHARE = 0.3


class Split(NamedTuple):
    """The indices of one run's samples. No sample is held out twice within a repeat."""

    repeat: int
    train: Array
    test: Array

    @classmethod
    def from_mask(cls, repeat: int, held_out: Array) -> "Split":
        return cls(repeat, np.flatnonzero(~held_out), np.flatnonzero(held_out))


class Resampling(NamedTuple):
    """A resampling scheme. `splits()` yields the same `runs` splits each time it is called."""

    name: str
    description: str
    runs: int
    splits: Callable[[], Iterator[Split]]


class SplitOptions(NamedTuple):
    """The arguments of `monte_carlo` that control the resampling."""

    repeats: int | None
    folds: int | None
    block_size: float | None
    groups: str | None
    seed: int


def make_resampling(
    resample: Any, options: SplitOptions, samples: Samples, domain_positions: Positions
) -> Resampling:
    """Check `resample=` and its options, and make the scheme."""
    if isinstance(resample, int):
        raise OptionError(f"For {resample} folds, pass resample='kfold' and folds={resample}.")
    if resample is not None and not isinstance(resample, str):
        return _from_splitter(resample, options, samples)
    name = str(resample).lower().replace("-", "")
    if name not in SCHEMES:
        raise OptionError(
            f"resample= takes {', '.join(map(repr, SCHEMES))} or a scikit-learn splitter, "
            f"but got {resample!r}."
        )
    if name == "auto" and options.block_size is not None:
        name = "spatial"
    _refuse_unused(options, name)
    if name == "none":
        return without_resampling(len(samples), options.repeats or _DEFAULT_RUNS)
    if name == "spatial":
        return _spatial_folds(options, samples, domain_positions)
    group_ids = _group_ids(samples, options.groups)
    if name == "holdout":
        return _holdout(options, group_ids)
    if name == "bootstrap":
        return _bootstrap(options, group_ids)
    folds = _fold_count(options.folds, group_ids.max() + 1, "distinct points or groups")
    if name == "auto" and options.groups is None and (cells := domain_positions()) is not None:
        size = match_block_size(geometry.metric_positions(samples.sites), cells, folds)
        if size is not None:
            chosen = _spatial_folds(options._replace(block_size=size), samples, None)
            reason = "as the samples are clustered"
            return chosen._replace(description=f"{chosen.description}, {reason}")
    return _repeated_folds("kfold", "random", partial(_random_folds, group_ids), folds, options)


def random_folds(samples: Samples, repeats: int, seed: int) -> Resampling:
    """Make k-fold splits with the default options."""
    return make_resampling(
        "kfold", SplitOptions(repeats, None, None, None, seed), samples, lambda: None
    )


def without_resampling(count: int, runs: int) -> Resampling:
    """Make runs that are all fitted on every sample, and hold out none."""
    everything = np.arange(count)
    splits = [Split(run, everything, everything[:0]) for run in range(_check_run_count(runs))]
    return Resampling("none", "no resampling", runs, partial(iter, splits))


def _refuse_unused(options: SplitOptions, name: str) -> None:
    schemes_using = {
        "folds": ("auto", "kfold", "spatial", "none"),
        "block_size": ("spatial", "none"),
        "groups": ("auto", "kfold", "holdout", "bootstrap", "splitter", "none"),
    }
    for argument, names in schemes_using.items():
        if getattr(options, argument) is not None and name not in names:
            raise OptionError(f"{argument}= has no effect on {name} resampling. Leave it out.")


def _group_ids(samples: Samples, groups: str | None) -> Array:
    """Number the groups of samples that are held out together.

    A group shares a value of the column `groups`, or else a position, or else a whole row. A
    duplicate left among the training samples would make the held-out error look too small.
    """
    if groups is not None:
        codes = pd.factorize(samples.column_values(groups, "groups=").values)[0]
        alone = codes < 0
        return np.asarray(np.where(alone, codes.max() + np.cumsum(alone), codes))
    if samples.has_positions:
        return geometry.distinct_row_ids(np.column_stack([samples.sites["x"], samples.sites["y"]]))
    if all(layer.categorical for layer in samples.layers):
        return np.arange(len(samples))
    return geometry.distinct_row_ids(np.column_stack([samples.features, samples.observed]))


def _fold_count(folds: int | None, available: int, what: str) -> int:
    count = folds or max(2, min(_DEFAULT_FOLDS, available))
    if count > available:
        raise OptionError(
            f"{count} folds need {count} {what}, but there are {available}. Pass fewer folds=, "
            "a smaller block_size=, or other groups=."
        )
    return count


def _check_run_count(runs: int) -> int:
    if runs > MAX_RUNS:
        raise LimitError(f"The runs are past the limit of {MAX_RUNS:,}. Pass fewer repeats=.")
    if runs < 2:
        raise OptionError(f"An SD needs at least 2 runs, but there are {runs}. Raise repeats=.")
    return runs


def _repeated_folds(
    name: str, kind: str, assign_folds: Callable[..., Array], folds: int, options: SplitOptions
) -> Resampling:
    """Make repeated k-fold splits. `assign_folds(folds, rng)` gives each sample's fold."""
    repeats = options.repeats or math.ceil(_DEFAULT_RUNS / folds)

    def splits() -> Iterator[Split]:
        for repeat in range(repeats):
            fold_of = assign_folds(folds, make_rng(options.seed, name, repeat))
            for fold in range(folds):
                yield Split.from_mask(repeat, fold_of == fold)

    description = f"{repeats} x {folds} folds, {kind}"
    return Resampling(name, description, _check_run_count(repeats * folds), splits)


def _spatial_folds(
    options: SplitOptions, samples: Samples, domain_positions: Positions | None
) -> Resampling:
    """Make spatial block folds. `domain_positions` is None if "auto" has chosen the block size."""
    if not samples.has_positions:
        raise OptionError("Spatial blocks need the points' coordinates. Pass coordinates=.")
    positions = geometry.metric_positions(samples.sites)
    size, rasters = options.block_size, samples.rasters
    unit = " m" if is_geographic(samples.sites) else ""
    if size is None:
        distinct = geometry.distinct_row_ids(positions).max() + 1
        folds = _fold_count(options.folds, distinct, "positions")
        cells = domain_positions() if domain_positions else None
        matched = None if cells is None else match_block_size(positions, cells, folds)
        size = max(default_block_size(positions, folds), matched or 0)
    elif domain_positions and rasters and size < (cell := geometry.cell_size(rasters)):
        raise OptionError(
            f"block_size={size:g} is smaller than a cell, which is {cell:.4g}{unit} across. "
            "Give it in the units of the CRS, or in metres for a grid in degrees."
        )
    flat = geometry.project_to_plane(positions)
    blocks = geometry.block_ids(flat, size).max() + 1
    folds = _fold_count(options.folds, blocks, "spatial blocks with data")
    kind = f"of spatial blocks {float(f'{size:.3g}'):,.10g}{unit} across"
    return _repeated_folds("spatial", kind, partial(block_folds, flat, size), folds, options)


def _holdout(options: SplitOptions, group_ids: Array) -> Resampling:
    """Make 70/30 splits. Each tests the groups that have been tested least often so far."""
    count = group_ids.max() + 1
    _fold_count(2, count, "distinct points or groups")
    test_size = math.ceil(_HOLDOUT_SHARE * count)
    runs = options.repeats or _DEFAULT_RUNS
    if runs < (needed := math.ceil(2 * count / test_size)):
        raise OptionError(
            f"Holding out every point twice takes {needed} hold-outs, but repeats={runs}. "
            f"Pass repeats={needed} or more."
        )

    def splits() -> Iterator[Split]:
        times = np.zeros(count)
        for run in range(runs):
            turn = times + make_rng(options.seed, "holdout", run).random(count)
            held_out = np.zeros(count, bool)
            held_out[np.argpartition(turn, test_size - 1)[:test_size]] = True
            times += held_out
            yield Split.from_mask(run, held_out[group_ids])

    return Resampling("holdout", "70/30 hold-out", _check_run_count(runs), splits)


def _bootstrap(options: SplitOptions, group_ids: Array) -> Resampling:
    """Draw groups with replacement, and hold out those that were not drawn."""
    count = group_ids.max() + 1
    runs = options.repeats or _DEFAULT_RUNS

    def splits() -> Iterator[Split]:
        for run in range(runs):
            drawn = make_rng(options.seed, "bootstrap", run).integers(count, size=count)
            times = np.bincount(drawn, minlength=count)[group_ids]
            yield Split(run, np.repeat(np.arange(len(times)), times), np.flatnonzero(times == 0))

    return Resampling("bootstrap", "bootstrap", _check_run_count(runs), splits)


def _from_splitter(splitter: Any, options: SplitOptions, samples: Samples) -> Resampling:
    """Follow a scikit-learn splitter, or a list of `(train, test)` rows of the user's table."""
    _refuse_unused(options, "splitter")
    is_splitter, column = hasattr(splitter, "split"), options.groups
    groups = _group_ids(samples, column) if is_splitter and column is not None else None
    given = [] if is_splitter else _given_pairs(splitter, samples)

    def pairs(turn: int) -> Iterable[tuple[Array, Array]]:
        return _split_with(splitter, samples, groups, options.seed, turn) if is_splitter else given

    def splits() -> Iterator[Split]:
        repeat, held_out = 0, np.zeros(len(samples), bool)
        for train, test in itertools.chain.from_iterable(map(pairs, range(options.repeats or 1))):
            if np.isin(test, train, kind="table").any():
                raise OptionError("resample= has a split that trains on points that it holds out.")
            if held_out[test].any():
                repeat += 1
                held_out[:] = False
            held_out[test] = True
            yield Split(repeat, train, test)

    runs = sum(1 for _ in itertools.islice(splits(), MAX_RUNS + 1))
    name = type(splitter).__name__ if is_splitter else "the given splits"
    return Resampling("splitter", name, _check_run_count(runs), splits)


def _split_with(
    splitter: Any, samples: Samples, groups: Array | None, seed: int, turn: int
) -> Iterator[tuple[Array, Array]]:
    own = copy.deepcopy(splitter)
    if hasattr(own, "random_state") and (turn or own.random_state is None):
        own.random_state = make_random_state(seed, "splitter", turn)
    try:
        extra = {} if groups is None else {"groups": groups}
        for train, test in own.split(samples.features, samples.observed, **extra):
            yield np.asarray(train), np.asarray(test)
    except ValueError as error:
        raise OptionError(
            f"{type(own).__name__} cannot split the {len(samples)} usable points: {error} "
            "If it needs groups, name their column with groups=."
        ) from error


def _given_pairs(pairs: Iterable[Any], samples: Samples) -> list[tuple[Array, Array]]:
    """Convert row numbers of the table to sample indices, and drop the rows that were left out."""
    position = np.arange(len(samples))
    if samples.table is not None:
        position = np.full(len(samples.table), -1)
        position[samples.rows] = np.arange(len(samples))
    try:
        mapped = [(position[train], position[test]) for train, test in pairs]
        return [(train[train >= 0], test[test >= 0]) for train, test in mapped]
    except (TypeError, ValueError, IndexError) as error:
        raise OptionError(
            "resample= takes a name, a scikit-learn splitter, or pairs of (train, test) row "
            f"positions below {len(position)}: {error}"
        ) from error


def _random_folds(group_ids: Array, folds: int, rng: np.random.Generator) -> Array:
    """Assign each sample to a random fold. The samples of one group stay together."""
    return np.asarray(rng.permutation(group_ids.max() + 1)[group_ids] % folds)
