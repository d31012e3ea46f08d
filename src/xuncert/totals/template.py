"""Ensemble copula coupling (Schefzik et al. 2013): calibrated values in the raw members' order.

Members that tie, as dry ones do, are ordered by a stationary field that is fitted to the ensemble.
Ordering them at random would scatter the rain that calibration gives them, and so cancel it out of
any total.
"""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from xuncert.blocks import compute, run
from xuncert.cube.align import align_to
from xuncert.cube.dims import space_dims
from xuncert.cube.limits import check_limit
from xuncert.errors import InputError
from xuncert.stats.distribution import Shape
from xuncert.stats.jit import kernel
from xuncert.totals.dependence import evenly, fit_dependence
from xuncert.totals.lattices import positions_of
from xuncert.totals.members import Block, Members, read_only, sizes_of_cases
from xuncert.totals.ranks import count_smaller, rank_buffers
from xuncert.totals.simulation import Fields, correlate, distribution_inputs, mixing_of, values_of
from xuncert.typing import Array

MAX_TEMPLATE_MEMBERS = 1_000
_FITTED_MEMBERS = 12


def aligned_template(template: xr.DataArray, forecast: xr.DataArray) -> xr.DataArray:
    """The raw members on the forecast's cases."""
    template = align_to(template, forecast, "template")
    if set(template.dims) - {"member"} != set(forecast.dims) - {"quantile"}:
        raise InputError(
            f"template= has the dims {list(template.dims)}, and the forecast "
            f"{list(forecast.dims)}. Pass the ensemble that the forecast was made from."
        )
    count = template.sizes["member"]
    check_limit(count, MAX_TEMPLATE_MEMBERS, "members of a template", "Select fewer.")
    return template


def coupled_members(forecast: xr.DataArray, template: xr.DataArray, seed: int) -> Members:
    """The k-th smallest of a cell's n raw members gets the quantile at the level k / (n + 1)."""
    shape, inputs = distribution_inputs(forecast)
    sizes, count = sizes_of_cases(forecast), template.sizes["member"]
    latest = template.isel(init=-1, missing_dims="ignore")
    chosen = evenly(count, _FITTED_MEMBERS)

    def read(where: dict[str, Any]) -> Array:
        part = run(compute(latest.isel(member=chosen).isel(where)))
        values = part.transpose("member", "step", *space_dims(latest)).values
        ranks = sum((other < values) + 0.5 * (other == values) for other in values) + 0.5
        scores = ndtri(ranks / (np.isfinite(values).sum(axis=0) + 1))
        return np.where(np.isfinite(values), scores, np.nan).astype(np.float32)

    dependence = fit_dependence(latest, read, len(chosen))
    fields = Fields(dependence.correlation, positions_of(forecast), sizes["step"], seed)
    inputs.append(template.variable.transpose(..., "step", "member"))
    make = partial(_make, fields, mixing_of(dependence), shape)
    return Members(sizes, [slice(0, count)], inputs, make)


def _make(
    fields: Fields, mixing: Array, shape: Shape,
    block: Block, quantiles: Array, tails: Array, raw: Array,
) -> Array:  # fmt: skip
    count = raw.shape[-1]
    rows, scores = raw.reshape(-1, count), np.empty(raw.shape, np.float32)
    by_rank = ndtri(np.arange(1, count + 1) / (count + 1)).astype(np.float32)
    is_tied, buffers = np.empty(len(rows), bool), rank_buffers(count, raw.dtype)
    _rank(rows, by_rank, *buffers, scores.reshape(-1, count), is_tied)
    if (is_tied := is_tied & np.isfinite(quantiles[..., 0]).ravel()).any():
        field, none = fields(block), read_only(np.empty((*raw.shape[:2], 0), np.float32))
        correlate(field, mixing, none, np.empty(0, np.float32), np.empty((0, count), np.float32))
        tied = _tied_scores(rows[is_tied], field.reshape(-1, count)[is_tied])
        scores.reshape(-1, count)[is_tied] = tied
    return values_of(scores, quantiles, shape, tails)


def _tied_scores(raw: Array, field: Array) -> Array:
    """Ties go in the order of the field, and a missing member takes the field's score."""
    known = ~np.isnan(raw)
    ranks = np.empty(raw.shape, np.float32)
    np.put_along_axis(ranks, np.lexsort((field, raw)), np.arange(1, raw.shape[1] + 1), axis=1)
    return np.where(known, ndtri(ranks / (known.sum(axis=1, keepdims=True) + 1)), field)


@kernel
def _rank(
    raw: Array, by_rank: Array, padded: Array, ranks: Array, scores: Array, is_tied: Array
) -> None:
    """The score of each member's rank. Ranks add up to less if members tie or are missing."""
    count = raw.shape[1]
    for row in range(len(raw)):
        count_smaller(raw[row], padded, ranks)
        total = 0
        for m in range(count):
            scores[row, m] = by_rank[np.uint32(ranks[m])]
            total += ranks[m]
        is_tied[row] = total < count * (count - 1) // 2
