"""Accumulate the mean and spread of the runs' predictions in every cell, keeping no run's map.

The moments lie along the dim `moment`: the mean of each of the model's outputs, then their centred
sums of squares. Runs are added in order and cell by cell (Welford), so the result does not depend
on the chunks or the batches.
"""

import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import delayed

from xuncert.blocks import is_lazy, pieces, thread_count
from xuncert.montecarlo.basis import Basis
from xuncert.montecarlo.noise import perturb_features
from xuncert.montecarlo.raster_cells import cell_id_parts
from xuncert.montecarlo.runs import fit
from xuncert.montecarlo.runs.fit import RunConfig, row_slices
from xuncert.typing import Array

_CHUNK_CELLS = 1 << 17
_RUN_VALUES = 1 << 22
"""The input values per call of `predict`. It is large: each call costs a forest 1 ms per tree."""
_BASIS_PIECE = 8192


class DomainMapper:
    """Applies functions to the domain's cells with dask. `lazy` is whether the input was lazy."""

    def __init__(self, domain: xr.Dataset) -> None:
        self.lazy = is_lazy(domain)
        self._layers = [_as_dask(array) for array in domain.values()]
        self._cell_id_parts = cell_id_parts(domain)

    def map_cells(
        self, fill: Callable[..., None], width: int, shared: Any, *more: xr.DataArray
    ) -> xr.DataArray:
        """Call `fill(shared, features, *more, out)` on the cells that have every covariate.

        `fill` writes `width` values per cell, along the dim `column`. Other cells get NaN. `shared`
        is a delayed value, so it enters the graph once, however many chunks there are.
        """
        layout = pieces.CaseLayout.of([*self._layers, *more], core=["moment"])
        block = partial(_map_block, fill, len(self._layers), len(layout.dims), width)
        dims = (*layout.dims, "column")
        name = fill.__name__.strip("_")
        options = {"new_axes": {"column": width}, "token": name, "shared": shared}
        return xr.DataArray(layout.blockwise(block, dims, np.float64, **options), dims=dims)

    def add_runs(
        self, moments: xr.DataArray | None, config: RunConfig, fitted: Sequence[Any]
    ) -> xr.DataArray:
        """Update the moments with more runs, given as delayed lists of `FittedRun`."""
        earlier = () if moments is None else (moments,)
        shared = delayed([delayed_constant(config), list(fitted)])
        width = 2 * config.model.outputs
        updated = self.map_cells(_add_runs, width, shared, *self._cell_id_parts, *earlier)
        return updated.rename(column="moment")

    def from_coefficients(self, config: RunConfig, coefficients: Array) -> xr.DataArray:
        """Compute the moments of a linear model from `(run, coefficient)`, intercept first.

        With R from the QR decomposition of the centred coefficients, the sum of squares at a row x
        of the design matrix is `|R x|²`. So no run's map is ever predicted.
        """
        mean = coefficients.mean(axis=0)
        root = np.linalg.qr(coefficients - mean, mode="r")
        shared = delayed_constant((config.model.encode, np.vstack([mean, root]).T))
        return self.map_cells(_moments_from_root, 2, shared).rename(column="moment")


def delayed_constant(value: Any) -> Any:
    """Wrap a value for dask, which will neither hash it nor search it for collections."""
    return delayed(value, name=f"constant-{uuid.uuid4().hex}", traverse=False)


def _as_dask(array: xr.DataArray) -> xr.DataArray:
    if array.chunks is not None:
        return array
    threads = min(thread_count(), array.size // 4096 + 1)
    parts = threads * math.ceil(array.size / _CHUNK_CELLS / threads)
    chunks = (max(1, math.ceil(len(array) / (parts or 1))), *array.shape[1:])
    return array.copy(deep=False, data=da.from_array(array.values, chunks, name=False))


def _map_block(
    fill: Callable[..., None], layers: int, ndim: int, width: int, *arrays: Array, shared: Any
) -> Array:
    shape = pieces.loop_shape(arrays, ndim)
    result = np.empty((*shape, width))
    for piece in pieces.cut(shape, pieces.PIECE_VALUES // _CHUNK_CELLS):
        count = math.prod(pieces.extents(piece))
        rows = [pieces.rows(array, piece, (count,)) for array in arrays]
        columns = np.array(rows[:layers], np.float64)
        out = result[piece].reshape(count, width)
        complete = np.isfinite(columns).all(axis=0)
        if count and complete.all():
            fill(shared, columns.T, *rows[layers:], out)
            continue
        out[:] = np.nan
        if complete.any():
            part = out[complete]
            more = (array[complete] for array in rows[layers:])
            fill(shared, np.compress(complete, columns, axis=1).T, *more, part)
            out[complete] = part
    return result


def _add_runs(shared: tuple[RunConfig, Any], features: Array, *arrays: Array) -> None:
    """Update the cells' moments. `shared` has the runs' settings and lists of `FittedRun`."""
    config, batches = shared
    by_row, by_column, *earlier, out = arrays
    width = config.model.encode(features[:1]).size
    for piece in row_slices(len(features), _RUN_VALUES // width):
        part, cells = features[piece], by_row[piece] + by_column[piece]
        moments = earlier[0][piece] if earlier else np.zeros_like(out[piece])
        mean, squares = (half.copy() for half in np.hsplit(moments, 2))
        design = None if config.perturbs_map else config.model.encode(part)
        for fitted in itertools.chain.from_iterable(batches):
            with fit.estimator_context(config.model, fitted.run):
                if design is None:
                    noisy = perturb_features(config.noises, part, cells, config.seed, fitted.run)
                    own = config.model.encode(noisy)
                else:
                    own = design.copy()  # a pipeline step with copy=False changes its input
                values = config.model.predict(fitted.estimator, own)
            gap = values - mean
            mean += gap / (fitted.run + 1)
            squares += gap * (values - mean)
        out[piece] = np.hstack([mean, squares])


def _moments_from_root(shared: tuple[Basis, Array], features: Array, out: Array) -> None:
    encode, weights = shared
    for piece in row_slices(len(features), _BASIS_PIECE):
        products = weights[1:].T @ encode(features[piece]).T + weights[0][:, None]
        out[piece, 0] = products[0]
        out[piece, 1] = np.einsum("ij,ij->j", products[1:], products[1:])
