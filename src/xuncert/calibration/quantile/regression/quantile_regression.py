"""Fit the shape stage: one quantile regression that adjusts all levels of a first guess.

The quantile at level `p` changes by `c0(p) + c1(p) * size + c2(p) * s + d * (q(p) - m)`. The three
`c` are cubics in the probit of `p`. Their four degrees adjust the location, width, skew and tails,
with as few coefficients for 99 levels as for 9. `d` sets how much of the raw shape is kept.

The pinball loss has a corner at 0, so it is smoothed: `|u|` becomes `sqrt(u**2 + bandwidth**2)`.
Each iteration approximates that by a quadratic, and solves a ridge regression. The regression is
censored: a quantile beyond a bound counts as being on the bound.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from xuncert.calibration.quantile.regression.design_matrix import Design
from xuncert.calibration.quantile.regression.subsample import BLOCKS
from xuncert.stats.jit import inline, kernel
from xuncert.stats.ridge import CrossFit, Prior
from xuncert.typing import Array

_MOST_FITTED_LEVELS = 11
_DEGREES, _TERMS = 4, 3
_REGRESSORS = _TERMS + 1
"""The three terms, and the raw quantile's departure from a normal distribution."""
_ITERATIONS = ((0.4, 0.5), (0.3, 0.2), (0.2, 0.1), (0.2, 0.05))
"""The bandwidth as a share of the predicted size, and the damping. A damping of 1 takes the short,
safe step of reweighted least squares, and 0 takes Newton's step."""


class ShiftedCases(NamedTuple):
    """The training cases after the shift, measured from the shifted centre.

    Attributes:
        forecast: `(case, quantile)`, the first guess.
        observed: `(case,)`.
        terms: `(case, 3)`: the constant 1, the predicted size and the raw spread.
        bounds: `(case, 2)`.
        non_normal: `(case, quantile)`: the raw quantiles minus those of a like normal.
    """

    forecast: Array
    observed: Array
    terms: Array
    bounds: Array
    non_normal: Array


def fit_shape(
    design: Design, guess: ShiftedCases, levels: Array, faulty: float
) -> tuple[Array, Array]:
    """Fit what to add to the guess, on a few of the levels. `faulty` is as in `ridge.CrossFit`.

    Returns:
        `c0`, `c1` and `c2` as `(fit, step, 3, quantile)`, and `d` as `(fit, step)`. There is a fit
        without each fold in turn, and then one with all.
    """
    step, z = design.cases.step, ndtri(levels)
    fitted = np.unique(np.linspace(0, len(z) - 1, _MOST_FITTED_LEVELS).round().astype(int))
    basis = _build_polynomial_basis(z, fitted)
    centres = np.column_stack([design.mean_by_run(term) for term in guess.terms.T]) * [0, 1, 1]
    centred = guess._replace(
        forecast=np.ascontiguousarray(guess.forecast[:, fitted]),
        terms=guess.terms - centres[step],
        non_normal=np.ascontiguousarray(guess.non_normal[:, fitted]),
    )
    found = _minimise_loss(
        design, centred, guess.terms[:, 1], levels[fitted], basis[fitted], faulty
    )
    found = found[:, design.runs]

    # Evaluate the polynomials at all levels, and undo the centring.
    by_degree = found[..., :-1].reshape(*found.shape[:2], _DEGREES, _TERMS)
    offsets, stretch = np.einsum("fsdk,jd->fskj", by_degree, basis), found[..., -1]
    offsets[:, :, 0] -= np.einsum("fskj,sk->fsj", offsets, centres)
    offsets[:, :, 2] -= stretch[..., None] * z
    return offsets, stretch


def _build_polynomial_basis(z: Array, fitted: Array) -> Array:
    """Build `(quantile, degree)` polynomials in `z`, orthonormal over the `fitted` levels.

    Each level is weighted by the normal density, as it is in the curvature of the loss.
    """
    powers = np.vander(z, min(_DEGREES, len(z)), increasing=True)
    weights = np.exp(-(z[fitted, None] ** 2) / 2)
    gram = powers[fitted].T @ (powers[fitted] * weights) / weights.sum()
    basis = np.linalg.solve(np.linalg.cholesky(gram), powers.T).T
    return np.pad(basis, [(0, 0), (0, _DEGREES - len(gram))])


def _minimise_loss(
    design: Design, guess: ShiftedCases, size: Array, levels: Array, basis: Array, faulty: float
) -> Array:
    """Return `(folds + 1, run, 13)` coefficients.

    Coefficient `k` multiplies the term `k % 3` and the polynomial `k // 3`. The last multiplies
    the departure from a normal distribution.
    """
    cases, shape = design.cases, (int(design.runs[-1]) + 1, design.folds, BLOCKS)
    run = design.runs[cases.step]
    clusters = np.ravel_multi_index((run, cases.fold, cases.block), shape)
    degree = np.append(np.repeat(np.arange(_DEGREES), _TERMS), _DEGREES)
    odds = np.append(basis.any(0), True)[degree].astype(float)
    odds[2] = 0  # the shift has the spread already
    fit = CrossFit(*shape[:2], Prior(degree, odds, np.zeros(len(odds), bool), design.fold_repeats))
    for bandwidth, damping in _ITERATIONS:
        sums = np.zeros((math.prod(shape), len(levels), (_REGRESSORS + 1) * _REGRESSORS))
        _sum_derivatives(
            *guess, cases.importance, run, clusters, levels, np.ascontiguousarray(basis),
            fit.coefficients[-1], bandwidth * size, damping, sums,
        )  # fmt: skip
        gram, gradient = _combine_levels(sums.reshape(*shape, *sums.shape[1:]), basis)
        to_held_out = (fit.coefficients[:-1] - fit.coefficients[-1]).swapaxes(0, 1)
        gradient -= np.einsum("sfbjk,sfk->sfbj", gram, to_held_out)
        fit.improve(gram.sum(2), gradient, float(size.mean()), faulty)
    return fit.coefficients


def _combine_levels(sums: Array, basis: Array) -> tuple[Array, Array]:
    """Turn each level's derivatives in the 4 regressors into those in the 13 coefficients."""
    by_level = np.zeros((len(basis), _REGRESSORS, _DEGREES * _TERMS + 1))
    by_level[:, :-1, :-1] = np.kron(basis[:, None], np.eye(_TERMS))
    by_level[:, -1, -1] = 1
    rows = sums.reshape(*sums.shape[:-1], _REGRESSORS + 1, _REGRESSORS)
    flat = by_level.reshape(-1, by_level.shape[-1])
    gram = flat.T @ (rows[..., :-1, :] @ by_level).reshape(*sums.shape[:-2], *flat.shape)
    return gram, rows[..., -1, :].reshape(*sums.shape[:-2], -1) @ flat


@kernel
def _sum_derivatives(
    forecast: Array,
    observed: Array,
    terms: Array,
    bounds: Array,
    non_normal: Array,
    importance: Array,
    rows: Array,
    clusters: Array,
    levels: Array,
    basis: Array,
    coefficients: Array,
    bandwidth: Array,
    damping: float,
    sums: Array,
) -> None:
    """Add up the loss's derivatives, each case at its own row of `coefficients`.

    For each cluster and level, `sums` gets the 4 x 4 Gram matrix, then minus the gradient.
    """
    for i in range(len(observed)):
        per_width, y, beta = 1 / bandwidth[i], observed[i], coefficients[rows[i]]
        lower, upper = bounds[i, 0], bounds[i, 1]
        one, size, spread = terms[i, 0], terms[i, 1], terms[i, 2]
        for j in range(len(levels)):
            change = beta[_DEGREES * _TERMS] * non_normal[i, j]
            for degree in range(_DEGREES):
                k = degree * _TERMS
                factor = beta[k] * one + beta[k + 1] * size + beta[k + 2] * spread
                change += basis[j, degree] * factor
            q = forecast[i, j] + change
            descent, weight = _differentiate_loss(y, q, levels[j], lower, upper, per_width, damping)
            descent, weight = importance[i] * descent, importance[i] * weight
            x, row = (one, size, spread, non_normal[i, j]), sums[clusters[i], j]
            for m in range(_REGRESSORS):
                for k in range(_REGRESSORS):
                    row[k * _REGRESSORS + m] += weight * x[k] * x[m]
                row[_REGRESSORS**2 + m] += descent * x[m]


@inline
def _differentiate_loss(
    y: float, q: float, level: float, lower: float, upper: float, per_width: float, damping: float
) -> tuple[float, float]:
    """Return minus the smoothed loss's derivative in the quantile `q`, and its damped curvature.

    An observation on a bound can only pull `q` towards that bound. The pull of any other
    observation fades once `q` is beyond a bound, where the clipped loss is flat.
    """
    u = (y - q) * per_width
    inverse_root = 1 / math.sqrt(1 + u * u)
    above = 0.5 + 0.5 * u * inverse_root  # a smooth step from 0 to 1, for y > q
    weight = 0.5 * inverse_root * per_width
    weight *= damping + (1 - damping) * inverse_root * inverse_root
    if y <= lower + 1e-6:
        return (level - 1) * (1 - above), weight * (1 - level)
    if y >= upper - 1e-6:
        return level * above, weight * level
    beyond = max(lower - q, q - upper, 0.0) * per_width
    share = 1 - beyond / math.sqrt(1 + beyond * beyond) if beyond > 0 else 1.0
    return (level - 1 + above) * share, weight * share
