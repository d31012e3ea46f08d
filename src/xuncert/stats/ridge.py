"""Ridge regression that shrinks each coefficient by its evidence, for cases that err together.

Ten thousand cells of one date are not ten thousand independent cases. So a coefficient's standard
error comes from how much the folds, and the blocks of the map, disagree about it (a cluster-robust
sandwich estimator), not from the number of cases. Its penalty is the one that gives its posterior
mean under a horseshoe prior (Carvalho, Polson and Scott 2010): a weak term shrinks to almost zero,
a strong term hardly shrinks, and nothing jumps in between.

The steps are pooled in *tiers*: all steps share one set of coefficients, each run of steps adds a
correction, and each single step adds another.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from xuncert.typing import Array

EFFECT_SDS = np.geomspace(0.004, 32, 14)
"""An effect is normal with one of these SDs, as a share of the typical residual."""
_RUNS = 4
"""Each tier splits the steps into this many times as many runs as the tier above."""


def half_cauchy(scale: float) -> Array:
    """The chance of each of `EFFECT_SDS` under a half-Cauchy distribution."""
    edges = np.array([0, *np.sqrt(EFFECT_SDS[1:] * EFFECT_SDS[:-1]), np.inf])
    return np.asarray(np.diff(np.arctan(edges / scale)) * 2 / np.pi)


_SD_GIVEN_SCALE = np.array([half_cauchy(scale) for scale in (0.002, 0.06, 0.25)])
"""A group of terms has no effect, a small one or a large one."""
_SCALE_GIVEN_KIND = np.array([[0.98, 0.01, 0.01], [0.15, 0.65, 0.2]])
"""A sound forecast has few groups with an effect, and a faulty one has many."""


class Prior(NamedTuple):
    """What is expected of the coefficients. Each array has an entry per term.

    Attributes:
        group: Numbers the groups of terms whose effects tend to be of one size.
        odds: A factor on the prior odds of an effect. With 0 the term is left out; with infinity,
            the coefficient that all steps share is not shrunk.
        positive: Whether a negative coefficient makes no sense.
        repeats: How many folds tell as much as one independent fold. 1 unless they overlap.
        with_faults: Other terms' effects raise the odds of this one's by this share of the usual.
    """

    group: Array
    odds: Array
    positive: Array
    repeats: float = 1.0
    with_faults: Array | float = 1.0


class _Folds(NamedTuple):
    """What the folds say, each as `(run, fold, ...)`. A score is minus the loss's gradient.

    Attributes:
        gram: The loss's curvature, `(term, term)`.
        held_out: `(block, term)` scores, at the coefficients that were fitted without the fold.
        in_sample: `(term,)` scores, at the coefficients that were fitted on all folds.
        raw: The constant's score with no coefficients at all.
    """

    gram: Array
    held_out: Array
    in_sample: Array
    raw: Array


class CrossFit:
    """Newton's method for one regression, fitted on all folds and without each fold in turn.

    Attributes:
        coefficients: `(folds + 1, step, term)`. The last entry is the fit on all folds.
        shared: `(folds + 1, term)`: the part of them that all steps share.
        faulty: The posterior chance that the forecast is one in which many terms have an effect.
    """

    def __init__(self, steps: int, folds: int, prior: Prior) -> None:
        self._prior, self._tiers = prior, _tiers(steps)
        self.coefficients: Array = np.zeros((folds + 1, steps, len(prior.odds)))
        self.shared = self.coefficients[:, 0]
        self.faulty = 0.5
        self._penalties: dict[int, Array] = {}

    def improve(self, gram: Array, gradient: Array, noise: float, faulty: float) -> None:
        """Take a step. The first term is the constant.

        The first step has a small, fixed penalty: evidence is judged from residuals, and there
        are none yet.

        Args:
            gram: `(step, fold, term, term)`, the curvature of the loss.
            gradient: `(step, fold, block, term)`, minus the loss's gradient. Each fold's is taken
                at the coefficients that were fitted without it.
            noise: The size of a typical residual.
            faulty: The prior chance that the forecast is one in which many terms have an effect.
        """
        scores = gradient.sum(2) + _matvec(gram, self.coefficients[:-1].swapaxes(0, 1))
        in_sample = scores - _matvec(gram, self.coefficients[-1][:, None])
        folds = _Folds(gram, gradient, in_sample, scores[..., 0])
        grams, scores = (_leave_each_out(each.swapaxes(0, 1)) for each in (gram, scores))
        information = np.einsum("skk->k", grams[-1]) + 1e-12
        # The coefficient whose effect is one residual. It is capped for a term that hardly varies.
        unit = noise / (np.sqrt(information / information[0]) + noise / 2)
        least = 1e-4 * information[0] * (noise / unit) ** 2
        found: Array = np.zeros(scores.shape)
        for tier, starts in enumerate(self._tiers):
            system = np.add.reduceat(grams, starts, axis=1)
            remaining = np.add.reduceat(scores - _matvec(grams, found), starts, axis=1)
            if tier:  # what all steps share has been weighed already
                common = _solve(system.sum(1), remaining.sum(1), least)
                remaining -= _matvec(system, common[:, None])
            is_free = np.isinf(self._prior.odds) & (tier == 0)
            if (penalty := self._penalties.get(tier)) is None:
                penalty = least * (1e4 if tier else 100)
            else:
                runs = _Folds(*(np.add.reduceat(each, starts) for each in folds))
                for _ in range(2):
                    penalty = self._weigh(system, remaining, penalty, runs, unit, faulty)
                    penalty = np.where(is_free, 1e-9 * information, penalty + least)
            penalty = np.where(self._prior.odds > 0, penalty, 1e12 * information)
            self._penalties[tier] = penalty = np.where(is_free, 1e-9 * information, penalty)
            solution = _solve(system, remaining, penalty) * (self._prior.odds > 0)
            found += np.repeat(solution, np.diff(starts, append=found.shape[1]), axis=1)
            self.shared = self.shared if tier else solution[:, 0]
        self.coefficients = found

    def _weigh(
        self, gram: Array, score: Array, penalty: Array, folds: _Folds, unit: Array, faulty: float
    ) -> Array:
        """New penalties, from each term's own estimate given the others as they are shrunk now."""
        inverse, runs = np.linalg.inv(_penalised(gram, penalty)), gram.shape[1]
        diagonal = np.einsum("...kk->...k", inverse)
        precision = np.maximum(1 / diagonal - penalty, 1e-7 * penalty)
        estimate = _matvec(inverse, score) / (diagonal * precision)
        pull = inverse[-1] / (diagonal[-1] * np.sqrt(precision[-1]))[:, None]
        dispersion, freedom = _dispersion(folds, pull, self._prior.repeats)
        variance = dispersion / precision / unit**2
        kept, faulty = _posterior_share(estimate / unit, variance, freedom, self._prior, faulty)
        if runs == 1:
            self.faulty = faulty
            kept *= (estimate > 0) | ~self._prior.positive
        return np.asarray(precision.mean(1, keepdims=True) * (1 - kept) / (kept + 1e-6))


def _posterior_share(
    estimate: Array, variance: Array, freedom: Array, prior: Prior, faulty: float
) -> tuple[Array, float]:
    """The share of the `(fit, run, term)` estimates that the posterior mean keeps, for all runs.

    An effect's SD is half-Cauchy about a scale that its group shares, and the groups' scales are
    drawn from those of a sound forecast or from those of a faulty one.
    Also returns the chance of the second.
    """
    runs, freedom = estimate.shape[1], freedom[:, None]
    total = variance[..., None] + EFFECT_SDS**2
    student = np.log(total) + (freedom + 1) * np.log1p(estimate[..., None] ** 2 / (freedom * total))
    likelihood = softmax(-0.5 * student.mean(1) * max(runs - 1, 1), axis=-1)
    likelihood *= np.where(EFFECT_SDS > 0.05, prior.odds.clip(1e-9, 100)[:, None], 1)
    by_scale = likelihood @ _SD_GIVEN_SCALE.T + 1e-300
    counted = (prior.odds > 0) & (np.isfinite(prior.odds) | (runs > 1))
    members = np.equal.outer(np.unique(prior.group), prior.group)
    by_group = softmax((members * counted) @ np.log(by_scale), axis=-1)
    rise = (members * prior.with_faults).max(1)[:, None, None]
    given_kind = rise * _SCALE_GIVEN_KIND + (1 - rise) * _SCALE_GIVEN_KIND[0]
    by_kind = np.einsum("fgs,gks->fgk", by_group, given_kind)
    kind = softmax(
        np.log(by_kind).sum(1, keepdims=True) + np.log(np.clip([1 - faulty, faulty], 0.02, 1)),
        axis=-1,
    )
    scale = members.T @ (by_group * np.einsum("fgk,gks->fgs", kind / by_kind, given_kind))
    posterior = likelihood * ((scale / by_scale) @ _SD_GIVEN_SCALE)
    kept = (posterior * (EFFECT_SDS**2 / total).mean(1)).sum(-1)
    return kept[:, None], float(kind[-1, 0, 1])


def _dispersion(folds: _Folds, pull: Array, repeats: float) -> tuple[Array, Array]:
    """Each estimate's variance times its precision, and the degrees of freedom of that figure.

    It is the variance between blocks or between folds, whichever is larger. Runs of steps are
    compared with each other, so what they share does not count.

    Args:
        pull: `(run, term, term)`. It turns a cluster's scores into its pull on each estimate.
    """
    runs, count = folds.raw.shape
    pull = pull[:, None]
    leverage = (pull * (folds.gram @ pull)).sum(2) + 1e-30
    leverage = leverage / leverage.sum(1, keepdims=True)
    filled = folds.held_out.any(-1, keepdims=True)

    def contrast(values: Array) -> Array:
        return values - values.mean(0) if runs > 1 else values

    def residuals(scores: Array) -> Array:
        """What each fold's scores leave, once the estimate itself is taken out."""
        return contrast(scores - leverage * scores.sum(1, keepdims=True))

    by_block = folds.held_out @ pull
    totals, in_sample = by_block.sum(2), (folds.in_sample[:, :, None] @ pull)[:, :, 0]
    expected = leverage * totals.sum(1, keepdims=True) / np.maximum(filled.sum(2), 1)
    by_block = (contrast(by_block - filled * expected[:, :, None]) ** 2).sum((0, 1, 2)) + 1e-12
    # Held-out scores vary too much, and in-sample ones too little.
    unexplained = np.maximum(1 - leverage, 0.25)
    by_fold = np.maximum(
        (residuals(totals) ** 2 * unexplained).sum((0, 1)),
        (residuals(in_sample) ** 2 / unexplained).sum((0, 1)),
    )
    weight, exposure = folds.gram[..., :1, 0] + 1e-30, (folds.gram[:, :, :1] @ pull)[:, :, 0]

    def fold_errors(scores: Array) -> Array:
        return contrast(scores / weight - scores.sum() / weight.sum())

    def variance_from(errors: Array) -> Array:
        """What errors of this size, in any order, would do to each estimate."""
        return np.asarray(
            (weight * errors**2).sum((0, 1)) * (exposure**2).sum((0, 1)) / weight.sum()
        )

    # A slope can pass through the few folds that weigh most on it. The others' errors count too.
    left, term = fold_errors(folds.held_out[..., :1].sum(2)), exposure / weight
    slope = (exposure * left).sum(1, keepdims=True) / ((exposure * term).sum(1)[:, None] + 1e-30)
    by_fold = np.maximum(by_fold, variance_from(left - slope * term))
    # A few folds can agree by chance. So add a little of what their raw errors would do.
    floor = variance_from(fold_errors(folds.raw[..., None])) / max(count - 1, 1) ** 2
    total = np.maximum(by_fold, by_block) + floor
    from_blocks, blocks = (by_block / total) ** 2, max(filled.any(0).sum() - 1, 1)
    freedom = 1 / (from_blocks / blocks + (1 - from_blocks) / (max(count / repeats - 1, 1)))
    return total * repeats / runs, freedom * max(runs - 1, 1)


def pool_means(weights: Array, totals: Array) -> Array:
    """Each step's mean, drawn towards the other steps'. The inputs are `(step, fold)`."""
    fit = CrossFit(
        len(weights),
        weights.shape[1],
        Prior(np.zeros(1, int), np.array([np.inf]), np.zeros(1, bool)),
    )
    for _ in range(3):
        gradient = totals - weights * fit.coefficients[:-1, :, 0].T
        fit.improve(weights[..., None, None], gradient[..., None, None], 1.0, 0.5)
    return fit.coefficients[-1, :, 0]


def run_starts(steps: int, count: int) -> Array:
    """The first step of each of `count` runs of about equal length."""
    return np.arange(count) * steps // count


def _tiers(steps: int) -> list[Array]:
    """For each tier, the first step of each of its runs."""
    counts = [1]
    while counts[-1] < steps:
        counts.append(steps if 2 * _RUNS * counts[-1] > steps else _RUNS * counts[-1])
    return [run_starts(steps, count) for count in counts]


def _leave_each_out(by_fold: Array) -> Array:
    total = by_fold.sum(0, keepdims=True)
    return np.concatenate([total - by_fold, total])


def _penalised(gram: Array, penalty: Array) -> Array:
    system = gram.copy()
    np.einsum("...kk->...k", system)[...] += penalty
    return system


def _solve(gram: Array, score: Array, penalty: Array) -> Array:
    return np.asarray(np.linalg.solve(_penalised(gram, penalty), score[..., None])[..., 0])


def _matvec(gram: Array, coefficients: Array) -> Array:
    return np.asarray((gram @ coefficients[..., None])[..., 0])
