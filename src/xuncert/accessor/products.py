"""Accessor methods that make maps from a forecast."""

from collections.abc import Iterable, Sequence

import xarray as xr

from xuncert.accessor.base import Methods


class ProductMethods(Methods):
    def at_levels(self, levels: float | Iterable[float]) -> xr.Dataset:
        """The forecast at other quantile levels, interpolated in probit space."""
        from xuncert.cube.distribution import at_levels

        return at_levels(self._forecast(), levels)

    def exceedance(
        self, threshold: float | Sequence[float] | xr.DataArray, below: bool = False
    ) -> xr.DataArray:
        """The probability that the value is above `threshold`, or below it if `below`.

        A list adds a `threshold` dim, and a DataArray gives each cell its own.
        """
        from xuncert.products import exceedance

        return exceedance(self._forecast(), threshold, below)

    def predictive_sd(self) -> xr.DataArray:
        """The standard deviation that the forecast's quantiles imply."""
        from xuncert.products import predictive_sd

        return predictive_sd(self._forecast())

    def residual_maps(self, window: int | None = None) -> xr.Dataset:
        """`residual_sd`, `residual_mean` and `residual_rmse` together, from one pass."""
        from xuncert.products import residual_maps

        return residual_maps(self._forecast(), window)

    def residual_sd(self, window: int | None = None) -> xr.DataArray:
        """The sample SD of observed minus median, per step and cell, over the inits.

        With one init it is taken over `window` x `window` cells (5 unless told), or as many
        nearest sites. That leaves out the error which neighbours share: see `residual_rmse`.
        """
        return self.residual_maps(window)["residual_sd"]

    def residual_mean(self, window: int | None = None) -> xr.DataArray:
        """The mean of observed minus median, over the same cases as `residual_sd`."""
        return self.residual_maps(window)["residual_mean"]

    def residual_rmse(self, window: int | None = None) -> xr.DataArray:
        """The root mean square of observed minus median, over the same cases as `residual_sd`."""
        return self.residual_maps(window)["residual_rmse"]
