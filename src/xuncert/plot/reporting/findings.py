"""The numbers that a report is made of."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, cast

import xarray as xr

from xuncert import blocks
from xuncert.cube.dims import observed_of
from xuncert.plot.series import relation_of, with_relation
from xuncert.verification.diagrams import lazy_pit, lazy_reliability
from xuncert.verification.jackknife import Folds, folds_of

MOST_THRESHOLDS = 3
_BINS = 10


class Findings(NamedTuple):
    """Of quantiles, or of one event. All are in memory, along `model`, and never in-sample.

    Attributes:
        pooled: The scores over all cases.
        by_step: The scores of each step.
        reliability: The numbers of that diagram.
        pit: Likewise, for quantiles.
    """

    pooled: xr.Dataset
    by_step: xr.Dataset | None = None
    reliability: xr.Dataset | None = None
    pit: xr.Dataset | None = None

    def per_threshold(self, below: bool) -> list["Findings"]:
        """Split by the first few thresholds, each of which is labelled with its side."""
        parts = [ds if ds is None else with_relation(ds, "><"[below]) for ds in self]
        found = []
        for k in range(min(self.pooled.sizes.get("threshold", 1), MOST_THRESHOLDS)):
            pooled, *rest = (ds and ds.isel(threshold=k, missing_dims="ignore") for ds in parts)
            found.append(Findings(cast(xr.Dataset, pooled), *rest))
        return found


def split(shared: Mapping[str, xr.Dataset], *numbers: xr.Dataset) -> list[Findings]:
    """The findings on these forecasts, for each of their thresholds."""
    return Findings(*numbers).per_threshold(relation_of(next(iter(shared.values()))) == "<")


def folds_for(shared: Mapping[str, xr.Dataset]) -> Folds:
    return blocks.run(folds_of(observed_of(next(iter(shared.values())), "A report")))


def diagrams_plan(
    shared: Mapping[str, xr.Dataset], folds: Folds, confidence: float = 0.9
) -> blocks.Plan[list[xr.Dataset]]:
    """The reliability and, of quantiles, the PIT histogram, from one pass."""
    quantiles = "forecast" in next(iter(shared.values()))
    diagrams = [partial(lazy_reliability, bins=None if quantiles else _BINS)]
    diagrams += [partial(lazy_pit, bins=_BINS)] * quantiles
    lazy = [
        along_model({name: each(ds, folds, confidence=confidence) for name, ds in shared.items()})
        for each in diagrams
    ]
    return (yield from blocks.together(*map(blocks.computed, lazy)))


def along_model(results: Mapping[str, xr.Dataset]) -> xr.Dataset:
    first, *_ = results.values()
    variables = {
        name: xr.Variable.concat([each[name].variable for each in results.values()], "model")
        for name in first.data_vars
    }
    coords = first.drop_vars("evaluation", errors="ignore").coords
    return xr.Dataset(variables, coords, first.attrs).assign_coords(model=list(results))
