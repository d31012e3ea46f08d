"""Learn how errors vary together, in space and over steps, from their normal scores.

A scenario's scores are a random mixture of past errors' scores (the patterns), plus a stationary
field. Patterns know where errors really go together, but a few of them are mostly chance. So their
share is the part of their departure from the stationary correlation that recurs between the first
and the second half of the history.
"""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xuncert.blocks import compute, map_cases, run
from xuncert.cube.align import align_to, take_along
from xuncert.cube.dims import space_dims
from xuncert.cube.limits import check_limit
from xuncert.cube.matching import label_positions
from xuncert.errors import GridMismatchError, TooFewCasesError
from xuncert.totals.field import Correlation
from xuncert.totals.lattices import lattices_of, positions_of
from xuncert.totals.normal_scores import normal_scores
from xuncert.totals.spectrum import Lattice, fit_correlation
from xuncert.typing import Array

MAX_STEPS = 2_000
_PATTERNS, _PATTERN_VALUES = (8, 48), 1 << 25
"""The fewest and most patterns of a long history, and the values that they should hold in all."""
_SAMPLED_VALUES = 2_000_000
_SIDES = 32, 160
_PAIRS = 4000
_LEAST_ERRORS = 10
_CHANCE_VARIANCE = 0.85
_WHOLE_MAP = 1e15
"""A length of correlation that no map reaches, in any units."""


@dataclass(frozen=True)
class Dependence:
    """How the normal scores of a forecast's cases are correlated.

    Attributes:
        correlation: The stationary correlation in space.
        kind: Of the positions that it was fitted on; see `Positions`.
        steps: The labels of the steps.
        between_steps: The correlation of each step with each other.
        blend: The share of the variance that comes from the patterns.
        patterns: Past scores along `pattern`, with a mean square of at most 1, and 0 for gaps.
    """

    correlation: Correlation
    kind: str
    steps: xr.Variable
    between_steps: Array
    blend: float = 0.0
    patterns: xr.DataArray | None = None

    def on(self, like: xr.DataArray) -> "Dependence":
        """For the steps and places of a forecast. Patterns that lie elsewhere are dropped."""
        if (kind := positions_of(like).kind) != self.kind:
            raise GridMismatchError(
                f"The history's places are given as {self.kind}, and the forecast's as {kind}, so "
                "its distances do not carry over. Give both the same kind of x and y."
            )
        steps, patterns = like["step"].variable, None
        if self.patterns is not None:
            with contextlib.suppress(GridMismatchError):
                patterns = on_cases_of(self.patterns, like)
        between = _for_steps(self.between_steps, label_positions(steps, self.steps), len(steps))
        return replace(self, steps=steps, between_steps=between, patterns=patterns)


def on_cases_of(history: Any, like: xr.DataArray) -> Any:
    """A history at a forecast's steps and places, with NaN at steps and sites that it lacks."""
    place = like.isel(init=0, missing_dims="ignore").drop_vars("init", errors="ignore")
    return align_to(history, place, "The history", subset=True, partial=("step", "site"))


def learn_dependence(held_out: xr.Dataset, with_patterns: bool = True) -> Dependence:
    """Learn from a calibrated history with an `init` dim, whose inits are in order."""
    inits = evenly(held_out.sizes["init"], max(_PATTERNS[1], _SAMPLED_VALUES // _cases(held_out)))
    ds = held_out[["forecast", "observed"]]

    def read(where: dict[str, Any]) -> Array:
        # Not `.values`: on a cluster, dask's optimised graphs of successive reads can clash.
        scores = run(compute(normal_scores(_take(ds, {"init": inits} | where))))
        return scores.transpose("init", "step", *space_dims(ds), ...).values[..., 0]

    dependence = fit_dependence(ds, read, len(inits))
    if not (with_patterns and dependence.blend):
        return dependence
    chosen = evenly(ds.sizes["init"], int(np.clip(_PATTERN_VALUES // _cases(ds), *_PATTERNS)))
    scores = normal_scores(_take(ds, {"init": chosen}))
    scores = scores.drop_vars([n for n, c in scores.coords.items() if "init" in c.dims])
    core, sizes = ("init", "moment"), {"pattern": len(chosen)}
    patterns = map_cases(_standardise, scores, dtype=np.float32, core=core, out_core=sizes)
    return replace(dependence, patterns=patterns.assign_coords(pattern=chosen))


def fit_dependence(like: xr.Dataset | xr.DataArray, read: Any, count: int) -> Dependence:
    """Fit all but the patterns. `read(indexer)` gives scores `(count, step, *map)`."""
    steps, kind = like.sizes["step"], positions_of(like).kind
    check_limit(steps, MAX_STEPS, "steps of a scenario", "Select fewer.")
    side = int(np.clip(math.isqrt(_SAMPLED_VALUES // (count * steps)), *_SIDES))

    def fields(where: dict[str, Any]) -> Array:
        scores = read(where)
        return np.asarray(scores.reshape(-1, *scores.shape[2:]))

    lattices = lattices_of(like, fields, side)
    coarse = lattices[0].values.reshape(count, steps, -1)
    if (known := np.isfinite(coarse).sum()) < _LEAST_ERRORS:
        raise TooFewCasesError(
            f"The history has {known} error(s), too few to learn how errors vary together. "
            "Pass a longer one, or the raw ensemble as scenarios(template=...)."
        )
    between, size = _between_steps(coarse)
    size = np.tile(size, count)[:, None, None]
    lattices = [each._replace(values=each.values / size) for each in lattices]
    if kind == "none":
        correlation = _shared_by_all(lattices[0].values[:, 0])
    else:
        independent = steps / (between**2).sum()
        correlation = fit_correlation(lattices, independent, kind == "degrees", count == 1)
    if count == 1:
        correlation = _with_unseen_date(correlation, float(np.mean(size**2)))
    blend = _blend(lattices[0], correlation, count)
    return Dependence(correlation, kind, like["step"].variable, between, blend)


def evenly(size: int, most: int) -> Array:
    """At most `most` of the positions up to `size`, evenly spread."""
    return np.unique(np.linspace(0, size - 1, min(size, most)).round().astype(int))


def recurring_share(first: Array, second: Array) -> float:
    """How much of the mean of two noisy estimates is signal (Spearman and Brown), at the least."""
    spread = (first @ first + second @ second) / 2
    agreement = first @ second / spread - 2 / math.sqrt(len(first)) if spread > 0 else 0.0
    return float(2 * agreement / (1 + agreement)) if agreement > 0 else 0.0


def _cases(ds: xr.Dataset) -> int:
    return int(ds["observed"].size // ds.sizes["init"])


def _take(ds: xr.Dataset, where: dict[str, Any]) -> xr.Dataset:
    """Select positions, by slices where those do: a slice copies nothing."""
    for dim in sorted(where, key=lambda dim: dim == "init"):
        ds = take_along(ds, dim, np.arange(ds.sizes[dim])[where[dim]])
    return ds


def _standardise(scores: Array, out: Array) -> None:
    mean, unknown = np.nan_to_num(scores[..., 0]), np.nan_to_num(scores[..., 1], nan=1)
    out[:] = mean / np.sqrt((mean**2 + unknown).mean(axis=1, keepdims=True) + 1e-12)


def _between_steps(scores: Array) -> tuple[Array, Array]:
    """The correlations of the steps of `(init, step, place)`, and the size of each one's scores."""
    rows = scores.swapaxes(0, 1).reshape(scores.shape[1], -1).astype(np.float64)
    known, rows = np.isfinite(rows).astype(np.float64), np.nan_to_num(rows)
    squares = rows**2 @ known.T
    between = rows @ rows.T / np.maximum(np.sqrt(squares * squares.T), 1e-12)
    size = np.sqrt(squares.diagonal() / np.maximum(known.sum(axis=1), 1))
    seen = np.flatnonzero(size > 0)
    positions = np.where(size > 0, np.cumsum(size > 0) - 1, -1)
    return _for_steps(between[np.ix_(seen, seen)], positions, len(size)), np.where(size, size, 1)


def _for_steps(between: Array, positions: Array | None, count: int) -> Array:
    """The correlations of the steps at `positions`. One at -1 is as steps are on average."""
    positions = np.full(count, -1) if positions is None else positions
    by_lag = np.array([1, *(np.diagonal(between, k).mean() for k in range(1, len(between)))])
    lag = np.abs(np.subtract.outer(np.arange(count), np.arange(count)))
    result = by_lag[lag.clip(max=len(by_lag) - 1)]
    seen = np.flatnonzero(positions >= 0)
    result[np.ix_(seen, seen)] = between[np.ix_(positions[seen], positions[seen])]
    values, vectors = np.linalg.eigh(result.astype(np.float64))
    result = (vectors * values.clip(1e-6)) @ vectors.T
    return np.asarray(result / np.sqrt(np.outer(result.diagonal(), result.diagonal())))


def _with_unseen_date(correlation: Correlation, variance: float) -> Correlation:
    """Scores of one init vary less than 1, by what its fit allows for another date's weather.

    That error is shared by the whole map. A small shortfall is more likely chance.
    """
    shared = 1 - variance / _CHANCE_VARIANCE
    if shared <= 0:
        return correlation
    lengths = np.append(correlation.lengths, _WHOLE_MAP)
    return correlation._replace(
        lengths=lengths, weights=np.append((1 - shared) * correlation.weights, shared)
    )


def _shared_by_all(scores: Array) -> Correlation:
    """For sites with no places: the mean correlation of any two."""
    counts, squares = np.isfinite(scores).sum(axis=1), np.nansum(scores**2)
    products = (np.nansum(scores, axis=1) ** 2).sum() - squares
    shared = np.clip(products / max(counts @ (counts - 1), 1), 0, 1)
    return Correlation(np.array([_WHOLE_MAP]), np.array([shared]))


def _blend(lattice: Lattice, correlation: Correlation, inits: int) -> float:
    """Compare the two halves' correlations of pairs of places, at distances of every scale."""
    values, rng = lattice.values, np.random.default_rng(0)
    places = np.argwhere(np.isfinite(values).any(axis=0))
    if inits < 4 or len(places) < 2:
        return 0.0
    from scipy.spatial import KDTree

    by_init = values.reshape(inits, -1, *values.shape[1:])
    by_init = by_init[evenly(inits, max(_PATTERNS[1], _PAIRS // 4 // by_init.shape[1]))]
    inits, values = len(by_init), np.concatenate(by_init)
    first = places[rng.integers(len(places), size=_PAIRS)]
    reach = max(values.shape[1:]) ** rng.random((_PAIRS, 1))
    second = places[KDTree(places).query(first + reach * rng.normal(size=first.shape))[1]]
    pairs = np.unique(np.hstack([first, second])[(first != second).any(axis=1)], axis=0)
    one, other = values[:, pairs[:, 0], pairs[:, 1]], values[:, pairs[:, 2], pairs[:, 3]]
    one, other = one + 0 * other, other + 0 * one
    apart = (pairs[:, :2] - pairs[:, 2:]) * lattice[1:]
    stationary, middle = correlation.at(*apart.T), len(values) // inits * (inits // 2)
    halves = []
    for a, b in ((one[:middle], other[:middle]), (one[middle:], other[middle:])):
        with np.errstate(invalid="ignore", divide="ignore"):
            own = np.nansum(a * b, 0) / np.sqrt(np.nansum(a * a, 0) * np.nansum(b * b, 0))
        halves.append(own - stationary)
    both = np.isfinite(halves).all(axis=0)
    return recurring_share(halves[0][both], halves[1][both]) if both.any() else 0.0
