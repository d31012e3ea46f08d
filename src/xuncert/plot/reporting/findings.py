"""The numbers that a report is made of."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import xarray as xr

from xuncert.plot.series import with_relation
from xuncert.verification.review import Review

MOST_THRESHOLDS = 3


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


def findings_in(reviews: Iterable[Review]) -> list[Findings]:
    return [
        each
        for below, pooled, by_step, diagrams in reviews
        for each in Findings(pooled, by_step, *diagrams).per_threshold(below)
    ]
