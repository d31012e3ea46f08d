"""Accessor methods that fit and apply calibrations."""

from collections.abc import Sequence
from typing import Any, Literal

import xarray as xr

from xuncert.accessor.base import Methods


class CalibrationMethods(Methods):
    def fit(
        self,
        method: str = "auto",
        bounds: Literal["auto"] | Sequence[float | None] | None = "auto",
        thresholds: float | Sequence[float] | None = None,
        per: str | None = "auto",
        **options: Any,
    ) -> xr.Dataset:
        """Learn a calibration from this forecast and its observations.

        Args:
            method: For quantiles: `"auto"`, `"regression"`, `"damped"`, `"scale"` or
                `"conformal"`. For probabilities: `"auto"`, `"isotonic"`, `"platt"`, `"beta"` or
                `"logistic"`.
            bounds: `(lower, upper)` that no quantile may pass; either may be None. `"auto"` keeps
                precipitation and wind speed at or above 0, if the data agree.
            thresholds: Also calibrate the probability of exceeding each of these (of falling
                below, with `below=True`). `exceedance` then uses that second stage.
            per: For probabilities: `"step"` fits each step apart, None pools them, and `"auto"`
                fits them apart where each has enough events.
            **options: `predictors=` (extra fields for `regression`); `interval=`, `coverage=` and
                `tolerance=` (for `scale`); `weights=` (a DataArray, for probabilities);
                `unseen_steps=` (skip steps with no observations).

        Returns:
            A plain Dataset. Save it with `.uncert.to_netcdf()`, and open it with xarray.
        """
        from xuncert.calibration import fit

        return fit(
            self._forecast(),
            method=method,
            bounds=bounds,
            thresholds=thresholds,
            per=per,
            **options,
        )

    def calibrate(
        self,
        using: xr.Dataset | None = None,
        keep_original: bool = False,
        unseen_steps: Literal["error", "nearest", "raw"] = "error",
        **fit_options: Any,
    ) -> xr.Dataset:
        """This forecast, calibrated. Its `evaluation` coordinate says what the fit saw of it.

        Args:
            using: A history to fit on, or a calibration. With neither, the forecast's own
                observations serve: by cross-validation if it has several inits, else in-sample.
            keep_original: Keep the input as `forecast_raw` or `probability_raw`.
            unseen_steps: For steps that the fit never saw, `"nearest"` borrows the nearest
                fitted step and `"raw"` leaves them as they are.
            **fit_options: As for `fit`.
        """
        from xuncert.calibration import calibrate

        return calibrate(
            self._forecast(), using, keep_original, unseen_steps=unseen_steps, **fit_options
        )

    def cross_validate(
        self, folds: int | Literal["forward"] = 5, keep_original: bool = False, **fit_options: Any
    ) -> xr.Dataset:
        """This forecast, with each case calibrated by a fit that did not see it.

        Args:
            folds: How many contiguous runs of inits (at most one per init), or blocks on the map
                if there is one init. `"forward"` fits each init on what was known when it was
                issued, and leaves it raw while that is too little.
            keep_original: Keep the input as `forecast_raw` or `probability_raw`.
            **fit_options: As for `fit`.
        """
        from xuncert.calibration import cross_validate

        return cross_validate(self._forecast(), folds, keep_original, **fit_options)
