"""Accessor methods that verify a forecast against what happened."""

from collections.abc import Sequence

import xarray as xr

from xuncert.accessor.base import Methods


class VerificationMethods(Methods):
    def scores(
        self,
        by: str | Sequence[str] | None = "step",
        interval: Sequence[float] | None = None,
        weights: xr.DataArray | None = None,
    ) -> xr.Dataset:
        """Every score of the forecast, all over the same cases.

        Args:
            by: The dims to keep. None pools all cases, and `["y", "x"]` gives maps.
            interval: Two of the forecast's levels, for `coverage`, `sharpness` and
                `interval_score`. By default 0.1 and 0.9, or the central pair nearest to them.
            weights: A weight per case, such as cell area. It needs only the dims it varies on.
        """
        from xuncert.verification import scores

        return scores(self._forecast(), by, interval, weights)
