"""A quantile forest, which learns a distribution from the places that resemble each other.

It finds what sums of single terms cannot, such as two peaks where soils meet. Each leaf holds the
distribution of its samples, and a place gets their mean over the trees. Every tree leaves out a few
folds, so one forest also predicts each fold without having seen it.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.tree import ExtraTreeRegressor

from xuncert.cube.levels import DECILES
from xuncert.montecarlo.error_prediction.places import Places
from xuncert.montecarlo.seeds import make_rng
from xuncert.typing import Array

_ROUNDS = 12
_PARTS = 5
"""A round has a tree for each of so many parts of the folds, which leaves that part out."""
_SLICES = (0.05, 0.2, 0.4, 0.6, 0.8, 0.95)
"""Trees split by how the values fill the slices between these quantiles: by their whole shape."""
_BINS = 48


class _Tree(NamedTuple):
    """`below` has each node's share of values below each edge. `unseen` are the folds left out."""

    splits: Any
    below: Array
    unseen: Array


class QuantileForest(NamedTuple):
    """The trees, and what they share.

    Attributes:
        edges: Of bins that hold equally many values. Where values repeat, so do edges.
        origin: The mean position, which is taken off so that float32 is precise enough.
    """

    trees: list[_Tree]
    edges: Array
    origin: Array

    @classmethod
    def fit(cls, places: Places, values: Array, folds: Array, leaf: int) -> "QuantileForest":
        """Fit trees with at least `leaf` samples in each leaf."""
        origin = places.positions.mean(axis=0)
        inputs = _inputs(places, origin)
        numbers = np.unique(folds)
        cuts = np.quantile(values, _SLICES)
        slices = values[:, None].clip(cuts[:-1], cuts[1:])
        slices = (slices - cuts[:-1]) / np.where(np.diff(cuts) > 0, np.diff(cuts), 1)
        levels = np.linspace(0, 1, _BINS + 1)
        first, last = (rankdata(values, end)[:, None] for end in ("min", "max"))
        below = ((levels * len(values) - first + 1) / (last - first + 1)).clip(0, 1)
        trees: list[_Tree] = []
        for turn in range(_ROUNDS):
            order = make_rng(0, "shape", turn).permutation(numbers)
            for unseen in np.array_split(order, min(_PARTS, len(numbers))):
                used = ~np.isin(folds, unseen)
                tree = ExtraTreeRegressor(
                    min_samples_leaf=leaf, max_features=0.5, random_state=len(trees)
                )
                leaves = tree.fit(inputs[used], slices[used]).apply(inputs[used])
                trees.append(_Tree(tree, _leaf_means(leaves, below[used]), unseen))
        return cls(trees, np.quantile(values, levels), origin)

    def without(self, fold: int | None) -> "QuantileForest":
        """The trees that did not see the fold; for None, all."""
        return self._replace(trees=[t for t in self.trees if fold is None or fold in t.unseen])

    def deciles(self, places: Places) -> Array:
        """Predict `(decile, place)`."""
        inputs = _inputs(places, self.origin)
        below = np.zeros((len(inputs), len(self.edges)), np.float32)
        for tree in self.trees:
            below += tree.below.take(tree.splits.apply(inputs, check_input=False), axis=0)
        below /= len(self.trees)
        # Just above each level, so that rounding never decides between two bins.
        levels = np.array(DECILES)[:, None] + 1e-5
        rows = np.arange(len(below))
        bins = np.array([np.count_nonzero(below < level, axis=1) - 1 for level in levels])
        low, high = below[rows, bins], below[rows, bins + 1]
        return np.asarray(
            self.edges[bins] + (levels - low) / (high - low) * np.diff(self.edges)[bins]
        )


def from_deciles(levels: Array, pooled: Array, pooled_deciles: Array) -> Array:
    """The `(level, decile)` matrix that turns a place's deciles into its quantiles.

    A leaf is too small to show the tails. They are those of all errors, whose quantiles at `levels`
    are `pooled`, scaled to the width of the place's deciles.
    """
    units = np.eye(len(DECILES))
    matrix = np.array([np.interp(ndtri(levels), ndtri(DECILES), unit) for unit in units]).T
    low, high = pooled_deciles[[0, -1]]
    beyond = (pooled - pooled.clip(low, high)) / (high - low or np.inf)
    return np.asarray(matrix + beyond[:, None] * (units[-1] - units[0]))


def _inputs(places: Places, origin: Array) -> Array:
    columns = [*places.terms, places.prediction, places.shift, places.positions - origin]
    return np.nan_to_num(np.column_stack(columns).astype(np.float32, order="C"))


def _leaf_means(leaves: Array, rows: Array) -> Array:
    shares = 1 / np.bincount(leaves)[leaves]
    return np.asarray(csr_array((shares, (leaves, np.arange(len(leaves))))) @ rows, np.float32)
