"""A second learner for long histories: a quantile regression forest (Meinshausen 2006).

The regressions are linear in their terms. Trees find what they leave: curves, shapes of the errors
that change with the place or the season, and interactions. The trees are extremely randomised
(Geurts, Ernst and Wehenkel 2006), which makes their mean smooth. Each leaf holds the distribution
of its cases' errors. The calibrated quantiles are a weighted mean of the two learners' quantiles.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from xuncert.calibration.quantile.regression.design_matrix import Design
from xuncert.calibration.quantile.regression.terms import Term
from xuncert.stats.jit import inline, kernel
from xuncert.stats.losses import pinball_loss
from xuncert.stats.rows import TILE
from xuncert.typing import Array

_TREES = 96
LEAST_CASES, _MOST_CASES = 200, 8_000
"""To grow a forest at all, and to choose the splits of one tree."""
_FEW_PLACES = 20
"""Trees can tell this many places apart, and then owe nothing to the regressions, which makes for
the best mix. With more, they start from the shift and the size, which know each place's errors."""
_EDGE_LEVELS = ndtr(np.linspace(-2.8, 2.8, 48))
"""A leaf holds its CDF at these quantiles of all the errors."""
_WORTH_ITS_TIME = 0.01
"""Trees take ten times as long to apply. So with many places, they must save this share of loss."""
_OUTERMOST = 0.05
"""A leaf has too few cases for levels beyond this. They move as the nearest level within it."""
_FULL = 255
"""A CDF of 1, in the bytes that leaves are kept in."""


class Forest(NamedTuple):
    """Trees as plain arrays. Their inputs are the shift, the size, the step's position and `terms`.

    Attributes:
        roots: Each tree's first node.
        splits: Per node, the input that it splits on, and its left and its right child. A leaf has
            -1, and then its row of `leaves`.
        thresholds: Per node. A case goes left if its input is at most this.
        edges: The errors at which the leaves hold their CDF.
        leaves: `(leaf, edge)`.
        on_shift: Whether the errors are those that the shift leaves, or those of the raw centre.
        weight: Of the forest's quantiles in the calibrated ones.
    """

    terms: tuple[Term, ...]
    roots: Array
    splits: Array
    thresholds: Array
    edges: Array
    leaves: Array
    on_shift: bool
    weight: float = 1.0

    def correct(self, inputs: Array, quantiles: Array, levels: Array) -> Array:
        """What to add to the regressions' `(case, quantile)` errors, given `(case, input)` rows."""
        inner = np.flatnonzero(np.minimum(levels, 1 - levels) > _OUTERMOST - 1e-6)
        inner = inner if len(inner) else np.arange(len(levels))
        found = np.empty((len(inputs), len(inner)))
        _quantiles(np.ascontiguousarray(inputs, np.float32), *self[1:6], levels[inner], found)
        found += self.on_shift * inputs[:, :1]
        change = self.weight * (found - quantiles[:, inner])
        return np.asarray(change[:, (np.arange(len(levels)) - inner[0]).clip(0, len(inner) - 1)])


def fit_forest(
    design: Design,
    terms: tuple[Term, ...],
    inputs: Array,
    errors: Array,
    linear: Array,
    levels: Array,
) -> tuple[Forest, Array] | None:
    """Grow and weigh the forest. Also return its correction to the held-out quantiles, `linear`.

    Each tree leaves out two of the folds, so each fold can be judged by trees that did not see it.
    """
    fold, folds, importance = design.cases.fold, design.folds, design.cases.importance
    seen = np.array([np.roll(np.arange(folds) >= 2, number) for number in range(_TREES)])
    forest = _grow(terms, inputs, errors, seen[:, fold], importance, design.places > _FEW_PLACES)
    change = np.empty(linear.shape)
    for k in range(folds):
        unseen = forest._replace(roots=forest.roots[~seen[:, k]])
        change[fold == k] = unseen.correct(inputs[fold == k], linear[fold == k], levels)
    losses = [
        np.bincount(fold, importance * pinball_loss(linear + w * change, errors, levels))
        for w in (0, 0.5, 1)
    ]
    weight = _posterior_weight(*losses)
    loss = importance @ pinball_loss(linear + weight * change, errors, levels)
    if forest.on_shift and loss > (1 - _WORTH_ITS_TIME) * losses[0].sum():
        return None
    return forest._replace(weight=weight), weight * change


def _posterior_weight(none: Array, half: Array, whole: Array) -> float:
    """The weight's posterior mean, from each fold's loss at the weights 0, 0.5 and 1.

    The loss is taken to be a parabola. The prior is uniform, and the folds give the standard error.
    """
    curvature, descent = 4 * (none + whole - 2 * half), 3 * none + whole - 4 * half
    total, folds, weights = curvature.sum() + 1e-30, len(none), np.linspace(0, 1, 51)
    best = descent.sum() / total
    variance = ((descent - best * curvature) ** 2).sum() / total**2
    posterior = (1 + (weights - best) ** 2 / (folds * variance + 1e-6)) ** (-folds / 2)
    posterior *= weights * (1 - weights)
    return float(weights @ posterior / posterior.sum())


def _grow(
    terms: tuple[Term, ...],
    inputs: Array,
    errors: Array,
    seen: Array,
    importance: Array,
    on_shift: bool,
) -> Forest:
    """Grow a tree on the cases that each row of `seen` marks, or on a sample of them.

    The best splits are made first, and leaves may be tiny. So the leaves go to where the errors
    differ most, such as the few floods of a river.
    """
    from sklearn.tree import ExtraTreeRegressor

    errors, inputs = errors - on_shift * inputs[:, 0], inputs.astype(np.float32)
    # No split is on the shift: out of fold it leans against its fold's errors, which trees see.
    inputs[:, :2] *= 0, on_shift
    edges = np.quantile(errors, _EDGE_LEVELS)
    bins = np.searchsorted(edges[1:-1], errors)
    targets = errors.clip(edges[3], edges[-4])
    rng, roots, thresholds = np.random.default_rng(0), [], []
    splits: list[Array] = []
    leaves: list[Array] = []
    for number, cases in enumerate(map(np.flatnonzero, seen)):
        sample = rng.permutation(cases)[:_MOST_CASES]
        most_leaves = int(2 * np.sqrt(len(sample))) + 2
        grower = ExtraTreeRegressor(
            min_samples_leaf=2, max_leaf_nodes=most_leaves, random_state=number
        )
        tree = grower.fit(inputs[sample], targets[sample], importance[sample]).tree_
        root, is_leaf = sum(map(len, splits)), tree.children_left < 0
        row = is_leaf.cumsum() - 1
        counts = np.zeros((is_leaf.sum(), len(edges)))
        np.add.at(counts, (row[tree.apply(inputs[cases])], bins[cases] + 1), 1)
        inside = tree.feature, root + tree.children_left, root + tree.children_right
        outside = np.broadcast_arrays(-1, row + sum(map(len, leaves)), -1)
        roots.append(root)
        splits.append(np.where(is_leaf, outside, inside).T)
        thresholds.append(tree.threshold)
        leaves.append(np.rint(_FULL * counts.cumsum(1) / counts.sum(1, keepdims=True)))
    return Forest(
        terms, np.array(roots, np.int32), np.ascontiguousarray(np.concatenate(splits), np.int32),
        np.concatenate(thresholds), edges, np.concatenate(leaves).astype(np.uint8), on_shift,
    )  # fmt: skip


@kernel
def _quantiles(
    inputs: Array, roots: Array, splits: Array, thresholds: Array, edges: Array, leaves: Array,
    levels: Array, out: Array,
) -> None:  # fmt: skip
    """Average the CDFs of each case's leaves, and invert that by linear interpolation."""
    totals = np.empty((TILE, len(edges)), np.uint16)
    nodes, descending = np.empty((2, TILE), np.uint32)
    for start in range(0, len(inputs), TILE):
        rows = inputs[start : start + TILE]
        totals[:] = 0
        for root in roots:
            _descend(rows, root, splits, thresholds, nodes, descending)
            for i in range(len(rows)):
                leaf = np.uint32(splits[nodes[i], 1])
                for k in range(len(edges)):
                    totals[i, k] += leaves[leaf, k]
        for i in range(len(rows)):
            k, total = 1, totals[i]
            for j in range(len(levels)):
                wanted = levels[j] * _FULL * len(roots)
                while total[k] < wanted:
                    k += 1
                share = (wanted - total[k - 1]) / (np.float64(total[k]) - total[k - 1])
                out[start + i, j] = edges[k - 1] + share * (edges[k] - edges[k - 1])


@inline
def _descend(
    rows: Array, root: int, splits: Array, thresholds: Array, nodes: Array, descending: Array
) -> None:
    """Put each row's leaf in `nodes`. All rows go down a level at a time, which is faster."""
    count = len(rows) if splits[root, 0] >= 0 else 0
    for i in range(len(rows)):
        nodes[i], descending[i] = root, i
    while count:
        left = np.uint32(0)
        for k in range(count):
            i = descending[k]
            node = nodes[i]
            side = np.uint32(1 + (rows[i, np.uint32(splits[node, 0])] > thresholds[node]))
            nodes[i] = node = np.uint32(splits[node, side])
            descending[left] = i
            left = np.uint32(left + (splits[node, 0] >= 0))
        count = int(left)
