"""Lay out the blocks of spatial cross-validation, and choose their size.

Held-out errors describe the map only if a held-out sample lies as far from the training samples
as a cell does from all the samples. The size of the blocks is chosen to match those two
distributions of distance, after Linnenbrink, Milà, Ludwig and Meyer (2024), kNNDM.
"""

import heapq

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import wasserstein_distance

from xuncert.montecarlo import geometry
from xuncert.montecarlo.seeds import make_rng, subsample
from xuncert.typing import Array

_BLOCKS_ACROSS = (64, 45, 32, 23, 16, 11, 8, 6, 4)
"""The block sizes to try, as the number of blocks across the samples' extent."""
_MAX_MATCHED = 5000
_CLUSTERED = 1.5
"""Samples are clustered if cells are this many times as far from them as their neighbours are."""


def block_folds(positions: Array, size: float, folds: int, rng: np.random.Generator) -> Array:
    """Assign each sample to a fold, by square blocks that are laid from a random origin.

    Blocks go in random order to whichever fold has the fewest samples so far.
    """
    blocks = geometry.block_ids(positions, size, rng.random(positions.shape[1]))
    if blocks.max() + 1 < folds:
        blocks = geometry.block_ids(positions, size)
    counts = np.bincount(blocks)
    fold_of = np.empty(len(counts), np.intp)
    loads = [(0, fold) for fold in range(folds)]
    for block in rng.permutation(len(counts)):
        load, fold_of[block] = loads[0]
        heapq.heapreplace(loads, (load + counts[block], fold_of[block]))
    return np.asarray(fold_of[blocks])


def default_block_size(positions: Array, folds: int) -> float:
    """Find the largest block size that still gives 2.5 blocks per fold."""
    flat = geometry.project_to_plane(positions)
    size = float(np.ptp(flat, axis=0).max()) / 3
    needed = min(2.5 * folds, geometry.distinct_row_ids(positions).max() + 1)
    while geometry.block_ids(flat, size).max() + 1 < needed:
        size /= 1.2
    return size


def match_block_size(positions: Array, targets: Array, folds: int) -> float | None:
    """Find the block size that best mimics prediction at `targets`; None if random folds do."""
    positions = positions[np.unique(geometry.distinct_row_ids(positions), return_index=True)[1]]
    tree = KDTree(positions, balanced_tree=False)
    positions = positions[subsample(len(positions), _MAX_MATCHED, 0, "matching")]
    from_targets = tree.query(targets)[0]
    between_samples = tree.query(positions, [2])[0][:, 0]
    if from_targets.mean() <= _CLUSTERED * between_samples.mean():
        return None
    tested = np.arange(len(positions))
    flat = geometry.project_to_plane(positions)
    gaps: dict[float | None, float] = {None: wasserstein_distance(from_targets, between_samples)}
    for across in _BLOCKS_ACROSS:
        size = float(np.ptp(flat, axis=0).max()) / across
        if geometry.block_ids(flat, size).max() + 1 >= folds:
            trials = (block_folds(flat, size, folds, make_rng(0, "matching", i)) for i in range(2))
            found = [geometry.held_out_distances(positions, fold_of, tested) for fold_of in trials]
            gaps[size] = wasserstein_distance(from_targets, np.concatenate(found))
    return min(gaps, key=gaps.__getitem__)
