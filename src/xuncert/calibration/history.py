"""A history: a past forecast with its observations, and which of those a fit may see."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, Reduction, compute, reduce_cases, together
from xuncert.cube.dims import space_dims
from xuncert.cube.folds import time_order
from xuncert.cube.kinds import outcomes_of
from xuncert.errors import TooFewCasesError
from xuncert.typing import Array
from xuncert.verification.jackknife import Folds, folds_in_space, folds_in_time, known_along

_SAMPLE = 20_000


@dataclass(frozen=True)
class History:
    """The cases to fit on. Where `observed` is NaN, a fit must not use even the forecast.

    Attributes:
        source: The whole Dataset, shared by all folds of a cross-validation.
        counts: The number of observations in `source`, per `([init,] step)`.
        known: A mask of the `([init,] step)` that have observations and are not held out.
        sample: Outcomes from an even lattice over all of `source`.
        places: A mask of the cells or sites that are not held out; None if none is held out.
        located: A mask of the cells or sites with observations, set by `locate_observations`.
        is_fold: Whether the fit is one fold of a cross-validation, and so will not be saved.
    """

    source: xr.Dataset
    counts: xr.DataArray
    known: xr.DataArray
    sample: Array
    places: xr.DataArray | None = None
    located: xr.DataArray | None = None
    is_fold: bool = False

    @cached_property
    def observed(self) -> xr.DataArray:
        """The outcomes, NaN where they are held out."""
        observed = outcomes_of(self.source, "A fit")
        known = self.known.variable.transpose(*self.counts.dims).values
        if (known != (self.counts.values > 0)).any():
            observed = observed.where(self.known.variable)
        return observed if self.places is None else observed.where(self.places.variable)

    @cached_property
    def observed_inits(self) -> int:
        return int(self._known_by_step.any(axis=0).sum())

    @property
    def init_ranks(self) -> Array:
        """Each init's place in time order."""
        several = self.known.sizes.get("init", 1) > 1
        return np.argsort(time_order(self.known)) if several else np.zeros(1, int)

    @property
    def observed_steps(self) -> Array:
        """A mask of the steps that have an observation to fit on."""
        return np.asarray(self._known_by_step.any(axis=1))

    @property
    def _known_by_step(self) -> Array:
        return self.known.variable.transpose("step", ...).values.reshape(
            self.known.sizes["step"], -1
        )

    def at_steps(self, mask: Array) -> "History":
        if mask.all():
            return self
        steps = {"step": np.flatnonzero(mask)}
        source, counts = self.source.isel(steps), self.counts.isel(steps)
        return replace(self, source=source, counts=counts, known=self.known.isel(steps))


def survey_observations(ds: xr.Dataset) -> Plan[History]:
    """Count the observations of each init and step. This reads them once, and not the forecast."""
    observed = outcomes_of(ds, "A fit")
    by = [dim for dim in ("init", "step") if dim in observed.dims]
    lazy = reduce_cases(Reduction(_count, np.add, np.asarray, 1, np.int64), observed, by=by)
    counts, sample = yield from together(compute(lazy), compute(_on_lattice(observed.variable)))
    counts = counts.isel(field=0)
    if not counts.values.any():
        raise TooFewCasesError(
            "Every observation is missing, so there is nothing to fit on. Check that the "
            "observations cover the forecast's cells and valid times."
        )
    return History(
        ds, counts, counts.copy(deep=False, data=counts.values > 0), sample.values.ravel()
    )


def locate_observations(history: History) -> Plan[History]:
    """Find the places that have observations. Only folds on the map, for one init, need them."""
    if history.observed_inits > 1 or history.located is not None:
        return history
    located = yield from compute(known_along(history.observed, space_dims(history.source)))
    return replace(history, located=located)


def inner_folds(history: History) -> Plan[Folds]:
    """Split the cases that a fit may see into folds: to compare methods, or for a jackknife."""
    if history.observed_inits > 1:
        return folds_in_time(history.known.any("step"))
    located = (yield from locate_observations(history)).located
    assert located is not None
    return folds_in_space(located if history.places is None else located & history.places.variable)


def _on_lattice(values: xr.Variable) -> xr.Variable:
    """About `_SAMPLE` values: the longest dims are thinned the most."""
    lattice, wanted = {}, float(_SAMPLE)
    for done, dim in enumerate(sorted(values.dims, key=values.sizes.__getitem__)):
        stride = max(round(values.sizes[dim] / wanted ** (1 / (values.ndim - done))), 1)
        lattice[dim], wanted = slice(stride // 2, None, stride), wanted * stride / values.sizes[dim]
    return values.isel(lattice)


def _count(observed: Array) -> Array:
    return np.array([[np.count_nonzero(row)] for row in np.isfinite(observed)], np.int64)
