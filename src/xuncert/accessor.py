"""`obj.uncert`: the methods that users call, with their documentation and no logic of their own.

Each imports its implementation when it is called, which keeps `import xuncert` quick.
"""

import os
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
import xarray as xr

from xuncert.typing import How

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from xuncert.io.urls import Location

Threshold = float | Sequence[float] | xr.DataArray
By = str | Sequence[str] | None
FilePath = str | os.PathLike[str]


class Plots:
    """Each function of `xuncert.plot` as a method, as in `ds.uncert.plot.exceedance(5.5)`."""

    def __init__(self, obj: xr.Dataset | xr.DataArray) -> None:
        self._obj = obj

    def __call__(self, *args: Any, **options: Any) -> "Figure":
        """Map a variable, as `xuncert.plot.field` does."""
        from xuncert.plot import field

        return field(self._obj, *args, **options)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in dir(self):
            raise AttributeError(f"There is no plot {name!r}. Choose from {', '.join(dir(self))}.")
        from xuncert import plot

        return types.MethodType(getattr(plot, name), self._obj)

    def __dir__(self) -> list[str]:
        from xuncert import plot

        return list(plot.__all__)


@xr.register_dataset_accessor("uncert")
@xr.register_dataarray_accessor("uncert")
class UncertAccessor:
    """Calibrate, verify, map and save a forecast.

    The object may use any names that `xuncert.as_forecast` recognises. If it needs a hint, such as
    `levels=` or `crs=`, pass it through that function first.

    Example:
        >>> hindcast = xuncert.example("demo")
        >>> history, future = hindcast.isel(init=slice(-3)), hindcast.isel(init=-1)
        >>> future.uncert.calibrate(history, method="conformal").uncert.exceedance(30).dims
        ('step', 'y', 'x')
    """

    def __init__(self, obj: xr.Dataset | xr.DataArray) -> None:
        self._obj = obj

    def _forecast(self) -> xr.Dataset:
        from xuncert.cube.model import as_forecast

        return as_forecast(self._obj)

    def _verifiable(self) -> xr.Dataset:
        from xuncert.verification.monte_carlo_samples import as_verifiable

        return as_verifiable(self._obj)

    # Calibration

    def fit(
        self,
        method: str = "auto",
        bounds: Literal["auto"] | Sequence[float | None] | None = "auto",
        thresholds: float | Sequence[float] | None = None,
        per: str | None = "auto",
        *,
        below: bool = False,
        levels: Sequence[float] | None = None,
        delay: str | float | None = None,
        predictors: Any = None,
        weights: xr.DataArray | None = None,
        unseen_steps: Literal["error", "nearest", "raw"] = "error",
        **method_options: Any,
    ) -> xr.Dataset:
        """Learn a calibration from this past forecast and its observations.

        Args:
            method: For quantiles: `"regression"`, `"damped"`, `"scale"` or `"conformal"`; `"auto"`
                is `"regression"`, or `"damped"` with one observed init. For probabilities:
                `"isotonic"`, `"platt"`, `"beta"` or `"logistic"`; `"auto"` picks by
                cross-validation.
            bounds: `(lower, upper)` that no quantile may pass; either may be None. `"auto"` finds
                those of the quantity, such as rain or a share, if the observations agree.
            thresholds: Also calibrate the probability of exceeding each of these values.
                `exceedance` then applies those corrections.
            per: For probabilities: `"step"` fits each step apart, None pools the steps, and
                `"auto"` fits them apart where each has enough events.
            below: The events of `thresholds` are values below them.
            levels: The quantile levels to give. A forecast of one value gets the deciles unless
                told, and any other keeps its own.
            delay: How long after its valid time an outcome is known: days, or as in `"6h"`.
            predictors: Extra fields for `"regression"`, such as elevation: names of variables,
                DataArrays, or a dict of DataArrays by name.
            weights: For probabilities: a weight per case, such as cell area.
            unseen_steps: Unless this is `"error"`, steps with no observations are skipped.
            **method_options: The method's own options. `"scale"` takes `interval=` (two levels),
                `coverage=` (the share of outcomes that this should hold) and `tolerance=` (steps
                whose coverage is this close are left alone).

        Returns:
            The calibration, a plain Dataset. Pass it to `calibrate`, or save it with
            `.uncert.to_netcdf()` and open it again with xarray.

        Example:
            >>> calibration = xuncert.example("demo").uncert.fit("scale", coverage=0.9)
            >>> bool((calibration["factor"] > 1).all())  # the intervals were too narrow
            True
        """
        from xuncert.calibration.pipeline import fit

        options = {
            "method": method, "bounds": bounds, "thresholds": thresholds, "per": per,
            "below": below, "levels": levels, "delay": delay,
            "predictors": predictors, "weights": weights,
            "unseen_steps": unseen_steps,
        }  # fmt: skip
        return fit(self._forecast(), options | method_options)

    def calibrate(
        self,
        using: xr.Dataset | None = None,
        keep_original: bool = False,
        unseen_steps: Literal["error", "nearest", "raw"] = "error",
        online: bool = False,
        **fit_options: Any,
    ) -> xr.Dataset:
        """Correct this forecast's bias and spread, so that its probabilities can be trusted.

        Args:
            using: A history (a past forecast with observations) to fit on, or a calibration from
                `fit`. With neither, the forecast's own observations serve: by cross-validation if
                it has several inits with enough cases, and otherwise in-sample.
            keep_original: Keep the input as `forecast_raw` or `probability_raw`.
            unseen_steps: For steps that the fit never saw, `"nearest"` borrows the nearest
                fitted step and `"raw"` leaves them as they are.
            online: Calibrate each init as if `update` had just been given every outcome of this
                forecast that was known by then. Otherwise no init depends on those beside it.
            **fit_options: Any argument of `fit`, such as `method=`, `bounds=` or `thresholds=`.

        Returns:
            The Dataset with new values, lazy if it was. The coordinate `evaluation` says whether
            the fit saw each init. Quantiles also get coordinates that describe their tails.

        Example:
            >>> hindcast = xuncert.example("demo").isel(x=slice(20))
            >>> history, future = hindcast.isel(init=slice(-3)), hindcast.isel(init=-1)
            >>> future.uncert.calibrate(history)["evaluation"].item()
            'transferred'
        """
        from xuncert.calibration.pipeline import calibrate

        options = fit_options | {"unseen_steps": unseen_steps}
        return calibrate(self._forecast(), using, options, keep_original, online=online).forecast

    def cross_validate(
        self, folds: int | Literal["forward"] = 5, keep_original: bool = False, **fit_options: Any
    ) -> xr.Dataset:
        """Calibrate each case with a fit that did not see it, to measure what calibration gains.

        Args:
            folds: How many contiguous runs of inits to hold out in turn (at most one per init), or
                blocks on the map if there is one init. `"forward"` gives each init what was
                known when it was issued, as `online=True` does, or else leaves it raw.
            keep_original: Keep the input as `forecast_raw` or `probability_raw`.
            **fit_options: Any argument of `fit`, such as `method=`.

        Returns:
            The Dataset with new values, as from `calibrate`. Its `scores` are held-out scores.

        Example:
            >>> held_out = xuncert.example("demo").uncert.cross_validate(method="conformal")
            >>> held_out.uncert.scores(by=None)["coverage"].round(1).item()
            0.8
        """
        from xuncert.calibration.pipeline import cross_validate

        return cross_validate(self._forecast(), fit_options, folds, keep_original)

    def update(self, recent: xr.Dataset, predictors: Any = None) -> xr.Dataset:
        """Let this calibration learn from forecasts whose outcomes have come in.

        Outcomes may come late, out of order, twice, or for some places only. The old history is
        not needed, and the calibration does not grow from one update to the next.

        Args:
            recent: Raw forecasts with their observations.
            predictors: Those that the calibration needs, unless they are variables of `recent`.

        Returns:
            A new calibration, which adjusts the forecasts that follow by their latest errors.

        Example:
            >>> hindcast = xuncert.example("demo").isel(x=slice(20))
            >>> calibration = hindcast.isel(init=slice(-4)).uncert.fit()
            >>> calibration.uncert.update(hindcast.isel(init=-4)).attrs["n_updated"] > 0
            True
        """
        from xuncert.calibration.pipeline import update
        from xuncert.cube.model import as_forecast

        return update(self._obj, as_forecast(recent), predictors)

    def drift(self, recent: xr.Dataset, predictors: Any = None) -> xr.Dataset:
        """Test whether this calibration still holds, allowing for cells and days that err together.

        Args:
            recent: Raw forecasts with their observations, such as those of the last month.
            predictors: As for `update`.

        Returns:
            Per step: `bias` and `coverage` beside `history_bias` and `history_coverage`, `n_inits`,
            `p_value`, and `alarm`. That rings if the bias or the size of the errors has changed.

        Example:
            >>> hindcast = xuncert.example("demo").isel(x=slice(20))
            >>> calibration = hindcast.isel(init=slice(-3)).uncert.fit()
            >>> recent = hindcast.isel(init=slice(-3, None))
            >>> changed = recent.assign(observed=recent["observed"] + 40)
            >>> bool(calibration.uncert.drift(changed)["alarm"].any())
            True
        """
        from xuncert.calibration.pipeline import drift
        from xuncert.cube.model import as_forecast

        return drift(self._obj, as_forecast(recent), predictors)

    # Maps from a forecast

    def at_levels(self, levels: float | Iterable[float]) -> xr.Dataset:
        """Interpolate the forecast to other quantile levels, linearly in probit space.

        Args:
            levels: Between 0 and 1. Those beyond the outer levels lie in the forecast's tails.

        Returns:
            The Dataset with those levels along `quantile`, lazy if it was.

        Example:
            >>> xuncert.example("demo").uncert.at_levels([0.05, 0.5, 0.95])["quantile"].values
            array([0.05, 0.5 , 0.95])
        """
        from xuncert.cube.interpolation import at_levels

        return at_levels(self._forecast(), levels)

    def exceedance(self, threshold: Threshold, below: bool = False) -> xr.DataArray:
        """Compute the probability that the outcome exceeds a threshold.

        The quantiles are interpolated linearly in probit space, so a normal forecast is reproduced
        exactly. A calibrated forecast also uses its fitted tails, bounds and threshold corrections.

        Args:
            threshold: In the forecast's units. A list adds a `threshold` dim, and a DataArray
                gives each cell its own threshold.
            below: Give the probability of a value below the threshold instead.

        Returns:
            Probabilities from 0 to 1, with the forecast's dims except `quantile`. Lazy if it is.

        Example:
            >>> xuncert.example("demo").uncert.exceedance([20, 30]).dims
            ('threshold', 'init', 'step', 'y', 'x')
        """
        from xuncert.products import exceedance

        return exceedance(self._forecast(), threshold, below)

    def events(self, threshold: Threshold, below: bool = False) -> xr.Dataset:
        """Turn quantiles into a probability forecast of an event, to score, calibrate or map.

        Args:
            threshold: The event is a value above this. As for `exceedance`.
            below: The event is a value below the threshold.

        Returns:
            `probability`, as from `exceedance`; `extrapolated`, true where the threshold lies
            beyond the outer quantiles; and, with observations, `event`: 1, 0 or NaN.

        Example:
            >>> list(xuncert.example("demo").uncert.events(30))
            ['probability', 'extrapolated', 'event']
        """
        from xuncert.products import events

        return events(self._forecast(), threshold, below)

    def categories(
        self, history: Any = None, edges: Sequence[float] = (1 / 3, 2 / 3)
    ) -> xr.Dataset:
        """Compute the chances of below, near and above normal, or of other categories.

        The edges are quantiles of what was observed at each place, at the same step and time of
        year, in other years.

        Args:
            history: The raw history with its observations. A raw forecast is calibrated by it
                first. By default the forecast is taken as it is, with its own observations.
            edges: The quantile levels between the categories. By default the terciles.

        Returns:
            `probability` and, with observations, `event` along `category`; the values of the
            `edges`; `most_likely`, from 1; and for three categories `outlook`, the classes of the
            usual map. `tied` marks a place whose edges tie, such as a dry one, which gets no
            probabilities. Lazy if the forecast is.

        Example:
            >>> outlook = xuncert.example("demo").uncert.categories()
            >>> outlook["category"].values.tolist()
            ['below', 'near', 'above']
        """
        from xuncert.calibration.outlook import outlook

        return outlook(self._forecast(), history, edges)

    def hotspots(
        self,
        threshold: Threshold | None = None,
        probability: float = 0.5,
        below: bool = False,
        exposure: xr.DataArray | None = None,
        top: int | None = None,
    ) -> xr.Dataset:
        """Find and rank the connected areas at risk, in each step apart.

        Args:
            threshold: As for `exceedance`. A probability forecast takes none.
            probability: The least chance that puts a cell at risk.
            below: The risk is of falling below the threshold.
            exposure: What each cell holds, such as people. Hotspots are then ranked by its sum,
                and otherwise by their area.
            top: Keep only this many of each step, the highest ranked.

        Returns:
            Along `hotspot`, in the order of step and rank: `rank`, `n_cells`, `area` (km², on the
            ellipsoid), `peak_probability`, `mean_probability`, `first_step` (when any of its
            cells is first at risk), `geometry` (its outline as GeoJSON text, in the forecast's
            CRS) and, if given, `exposure` and `expected_exposure`. Its coordinates are the centre
            `x` and `y`, `step`, and `init` and `threshold` where the forecast has them. Save it
            with `.uncert.to_geojson()`.

        Example:
            >>> latest = xuncert.example("demo").isel(init=-1)
            >>> latest.uncert.hotspots(25, top=1)["step"].values
            array([1, 2, 3])
        """
        from xuncert.blocks import run
        from xuncert.products import hotspots_plan

        return run(hotspots_plan(self._forecast(), threshold, probability, below, exposure, top))

    def predictive_sd(self) -> xr.DataArray:
        """Compute the standard deviation that the forecast's quantiles and tails imply.

        Returns:
            In the forecast's units, with its dims except `quantile`. Lazy if it is.

        Example:
            >>> xuncert.example("demo").uncert.predictive_sd().attrs["units"]
            'mm'
        """
        from xuncert.products import predictive_sd

        return predictive_sd(self._forecast())

    def residual_maps(self, window: int | None = None) -> xr.Dataset:
        """Map how wrong the median has been: statistics of observed minus median, over the inits.

        Args:
            window: Also pool `window` x `window` cells, or as many nearest sites. With one init
                this is 5 unless given.

        Returns:
            `residual_sd`, `residual_mean` and `residual_rmse` per step and cell, from one pass.

        Example:
            >>> xuncert.example("demo").uncert.residual_maps()["residual_mean"].dims
            ('step', 'y', 'x')
        """
        from xuncert.products import residual_maps

        return residual_maps(self._forecast(), window)

    def residual_sd(self, window: int | None = None) -> xr.DataArray:
        """Map the sample standard deviation of observed minus median, over the inits.

        With one init it is taken over neighbouring cells. That leaves out the error which
        neighbours share, so read it beside `residual_rmse`.

        Args:
            window: As for `residual_maps`.

        Returns:
            A value per step and cell, in the forecast's units. NaN with fewer than two cases.

        Example:
            >>> xuncert.example("demo").isel(init=0).uncert.residual_sd(window=3).dims
            ('step', 'y', 'x')
        """
        return self.residual_maps(window)["residual_sd"]

    def residual_mean(self, window: int | None = None) -> xr.DataArray:
        """Map the mean of observed minus median, over the inits.

        Args:
            window: As for `residual_maps`.

        Returns:
            A value per step and cell, positive where the forecast has been too low.

        Example:
            >>> bool(xuncert.example("demo").uncert.residual_mean().mean() > 0)
            True
        """
        return self.residual_maps(window)["residual_mean"]

    def residual_rmse(self, window: int | None = None) -> xr.DataArray:
        """Map the root mean square of observed minus median, over the inits.

        Args:
            window: As for `residual_maps`.

        Returns:
            A value per step and cell, in the forecast's units.

        Example:
            >>> xuncert.example("demo").uncert.residual_rmse().dims
            ('step', 'y', 'x')
        """
        return self.residual_maps(window)["residual_rmse"]

    # Scenarios and totals

    def scenarios(
        self,
        history: xr.Dataset | None = None,
        *,
        n: int | None = None,
        template: xr.Dataset | xr.DataArray | None = None,
        seed: int = 0,
        **fit_options: Any,
    ) -> xr.Dataset:
        """Draw whole fields over all steps, which vary together as the forecast's errors do.

        Each cell keeps its calibrated distribution, with its tails and bounds. Monte-Carlo maps
        need no history: they are simulated conditionally on their samples.

        Args:
            history: A raw past forecast with its observations, or a calibration that
                `xuncert fit` saved. A raw forecast is calibrated by it first. Without one, the
                forecast's own observations serve.
            n: The number of members: 100 unless given, and at most 10,000.
            template: The raw ensemble, whose order is then kept (ensemble copula coupling). It
                gives one scenario per member, and needs no history.
            seed: One seed gives one result, under any chunks.
            **fit_options: Any argument of `fit`, for calibrating the history and a raw forecast.

        Returns:
            The Dataset with `member` in place of `quantile`. It is lazy if the forecast is, or if
            it is over 256 MB. Save it with `.uncert.to_netcdf()` or `.uncert.to_zarr()`.

        Example:
            >>> hindcast = xuncert.example("demo").thin(y=4, x=4)
            >>> history, future = hindcast.isel(init=slice(-3)), hindcast.isel(init=-1)
            >>> dict(future.uncert.scenarios(history, n=50)["forecast"].sizes)
            {'step': 3, 'y': 20, 'x': 25, 'member': 50}
        """
        from xuncert.cube.kinds import is_monte_carlo
        from xuncert.totals.calls import scenarios

        if is_monte_carlo(self._obj):
            from xuncert.montecarlo.simulation import calls

            unused = {"history": history, "template": template} | fit_options
            return calls.scenarios(self._obj, n, seed, unused)
        return scenarios(self._obj, history, n, template, seed, fit_options)

    def aggregate(
        self,
        history: xr.Dataset | None = None,
        *,
        zones: Any = None,
        space: How | None = None,
        time: How | None = None,
        window: int | None = None,
        weights: xr.DataArray | Literal["area"] | None = None,
        threshold: float | xr.DataArray | None = None,
        below: bool = False,
        zone_id: str | None = None,
        zone_layer: str | None = None,
        n: int | None = None,
        seed: int = 0,
        storage_options: Mapping[str, Any] | None = None,
        **fit_options: Any,
    ) -> xr.Dataset:
        """Forecast totals over steps and zones, such as a basin's ten-day rain.

        Quantiles cannot be added, so this totals scenarios, and calibrates the totals against the
        history's own. Members (scenarios, or an ensemble with no history) are totalled as they are.

        Args:
            history: As for `scenarios`.
            zones: A vector file, a GeoDataFrame, or a raster or DataArray of labels with NaN
                outside. By default, `space` is taken over the whole map.
            space: `"sum"`, `"mean"`, `"max"` or `"min"` over each zone, after `time`. A mean
                weights cells by their true area in the zone, and a sum by their share in it.
                With `zones` it is `"mean"` unless given, and with `threshold` it is `"sum"`.
            time: One of the same four, over all steps. Without it, each step stays apart.
            window: Take `time` over each run of this many steps instead.
            weights: What each whole cell counts for, such as its people; or `"area"`, in km².
            threshold: A cell counts as its weight (by default its area) where it is above this.
            below: It counts where it is below the threshold instead.
            zone_id: The attribute that names the zones. By default one such as `id` or `name`.
            zone_layer: The layer to read, if the file of zones has several.
            n: The number of scenarios to total. By default 400 to 2,000, by the size of the map.
            seed: One seed gives one result, under any chunks.
            storage_options: fsspec's options, if `zones` is a URL.
            **fit_options: Any argument of `fit`, for calibrating the history and a raw forecast.

        Returns:
            A forecast with the zones as `site`, and `observed` totalled alike. `data_share` says
            how much of each zone had data. `heldout_coverage`, `heldout_crps` and the like score
            the history's totals. With `time` alone, the result is a map.

        Example:
            >>> hindcast = xuncert.example("demo").thin(y=4, x=4)
            >>> history, future = hindcast.isel(init=slice(-3)), hindcast.isel(init=-1)
            >>> halves = (future["x"] > 742_000).astype(int)
            >>> totals = future.uncert.aggregate(history, zones=halves, time="sum", space="max")
            >>> dict(totals["forecast"].sizes)
            {'step': 1, 'site': 2, 'quantile': 9}
        """
        from xuncert.cube.kinds import is_monte_carlo
        from xuncert.io.read.zones import read_zones
        from xuncert.io.urls import with_storage_options
        from xuncert.totals.calls import aggregate

        zones = with_storage_options(zones, storage_options)
        what = {
            "zones": None if zones is None else read_zones(zones, zone_id, zone_layer),
            "space": space, "time": time, "window": window, "weights": weights,
            "threshold": threshold, "below": below,
        }  # fmt: skip
        if is_monte_carlo(self._obj):
            from xuncert.montecarlo.simulation import calls

            return calls.aggregate(self._obj, what, n, seed, {"history": history} | fit_options)
        return aggregate(self._obj, history, what, n, seed, fit_options)

    # Verification

    def scores(
        self,
        by: Any = "step",
        interval: Sequence[float] | None = None,
        weights: xr.DataArray | None = None,
        *,
        reference: Any = None,
        confidence: float = 0.9,
        storage_options: Mapping[str, Any] | None = None,
    ) -> xr.Dataset:
        """Score the forecast against its observations. All scores are over the same cases.

        Args:
            by: The dims to keep. None pools all cases, and `["y", "x"]` gives maps. Also labels
                to group by, alone or in a list with dims: a part of a date such as `"init.season"`
                or `"valid_time.month"`, a coordinate, a DataArray of labels, or a file of zones. A
                `threshold` or `category` dim is always kept, here and in the diagrams.
            interval: Two of the forecast's levels, for `coverage`, `sharpness` and
                `interval_score`. By default 0.1 and 0.9, or the central pair nearest to them.
            weights: A weight per case, such as cell area. It needs only the dims it varies on.
            reference: Add the skill against `"climatology"` (each place and time of year, from the
                other years), `"persistence"` (the last known outcome) or another forecast.
            confidence: The level of the skill's confidence interval.
            storage_options: fsspec's options, if `by` is the URL of zones.

        Returns:
            For quantiles: `coverage`, `sharpness`, the `pinball` loss, `crps` (the continuous
            ranked probability score), `interval_score`, `wis` (the weighted interval score), and
            the median's `mae`, `bias`, `rmse` and `r2`.

            For probabilities: `brier`, `brier_skill`, the Brier score's parts `miscalibration`,
            `discrimination` and `uncertainty`, `log_loss`, `roc_auc`, `average_precision`,
            `event_rate` and `mean_probability`.

            Both have `n_cases`. Categories add `rps` and `skill_rps`. With a reference, each loss
            has a skill, such as `skill_crps` with `skill_crps_low` and `skill_crps_high`, and
            maps have `significant`. Maps of a dask forecast are lazy.

        Example:
            >>> scores = xuncert.example("demo").uncert.scores()
            >>> bool((scores["coverage"] < 0.8).all())  # the 80% intervals hold too few outcomes
            True
        """
        from xuncert.totals.zone_scores import scores

        ds = self._verifiable()
        return scores(ds, by, interval, weights, reference, confidence, storage_options)

    def reliability(
        self,
        bins: int | Sequence[float] | None = None,
        by: By = None,
        weights: xr.DataArray | None = None,
        confidence: float = 0.9,
    ) -> xr.Dataset:
        """Compute a reliability diagram: each forecast probability against how often it came true.

        Args:
            bins: For probabilities: a number of even bins, or their edges. Each is closed on the
                right, and 0 is in the first. By default, the pools of isotonic regression (CORP).
            by: The dims to keep, among `init` and `step`.
            weights: As for `scores`.
            confidence: The level of the bands, which allow for correlated errors.

        Returns:
            For probabilities, along `bin`: `mean_probability`, `event_rate`, `n_cases`, and the
            coordinates `bin_low` and `bin_high`. An empty bin is NaN with 0 cases.

            For quantiles: `coverage` of each central interval along `nominal`, `share_below`
            along `quantile`, and `n_cases`.

            `event_rate`, `coverage` and `share_below` each have a band, as `*_low` and `*_high`.
            The attribute `kind` is `corp`, `binned` or `quantiles`.

        Example:
            >>> xuncert.example("demo").uncert.reliability()["nominal"].values
            array([0.2, 0.4, 0.6, 0.8])
        """
        from xuncert.blocks import run
        from xuncert.verification import reliability_plan

        return run(reliability_plan(self._verifiable(), bins, by, weights, confidence))

    def pit(
        self,
        bins: int | Sequence[float] = 10,
        by: By = None,
        weights: xr.DataArray | None = None,
        confidence: float = 0.9,
    ) -> xr.Dataset:
        """Compute the histogram of the probability integral transform, P(value <= observed).

        It is flat for a calibrated forecast, and U-shaped if the intervals are too narrow.

        Args:
            bins: A number of even bins, or their edges from 0 to 1.
            by: The dims to keep, among `init` and `step`.
            weights: As for `scores`.
            confidence: The level of the band, which allows for correlated errors.

        Returns:
            Along `bin`: `share`, which sums to 1, its band `share_low` and `share_high`, and the
            coordinates `bin_low` and `bin_high`. Also `n_cases`.

        Example:
            >>> int(xuncert.example("demo").uncert.pit()["share"].idxmax())  # outcomes too high
            10
        """
        from xuncert.blocks import run
        from xuncert.verification import pit_plan

        return run(pit_plan(self._verifiable(), bins, by, weights, confidence))

    def roc(self, by: By = None, weights: xr.DataArray | None = None) -> xr.Dataset:
        """Compute the ROC curve of a probability forecast.

        Args:
            by: The dims to keep, among `init` and `step`.
            weights: As for `scores`.

        Returns:
            Along `point`: `cutoff` (descending from infinity), `false_alarm_rate` and `hit_rate`;
            NaN after the end of a shorter curve. Also `roc_auc`, `event_rate` and `n_cases`.

        Example:
            >>> events = xuncert.example("demo").uncert.events(30)
            >>> bool(events.uncert.roc()["roc_auc"] > 0.9)
            True
        """
        from xuncert.blocks import run
        from xuncert.verification import roc_plan

        return run(roc_plan(self._verifiable(), by, weights))

    def precision_recall(self, by: By = None, weights: xr.DataArray | None = None) -> xr.Dataset:
        """Compute the precision-recall curve of a probability forecast.

        Args:
            by: The dims to keep, among `init` and `step`.
            weights: As for `scores`.

        Returns:
            Along `point`: `cutoff` (descending), `recall` and `precision`; NaN after the end of a
            shorter curve. Each precision holds from the recall before it, or 0, up to its own.
            Also `average_precision`, `event_rate` (the base rate) and `n_cases`.

        Example:
            >>> curve = xuncert.example("demo").uncert.events(30).uncert.precision_recall()
            >>> bool(curve["average_precision"] > curve["event_rate"])
            True
        """
        from xuncert.blocks import run
        from xuncert.verification import precision_recall_plan

        return run(precision_recall_plan(self._verifiable(), by, weights))

    def cost_loss(
        self,
        ratio: float | Sequence[float] | None = None,
        by: By = None,
        weights: xr.DataArray | None = None,
    ) -> xr.Dataset:
        """Compute a probability forecast's relative economic value, and the best cutoff to act at.

        Args:
            ratio: The cost of acting over the loss that it prevents. By default 0.01 to 0.99.
            by: The dims to keep, among `init` and `step`.
            weights: As for `scores`.

        Returns:
            Along `ratio`: `cutoff` (infinite if acting never paid), its `hit_rate` and
            `false_alarm_rate`, and its `value`: 1 for a perfect forecast, and 0 for the better of
            always and never acting. The cutoff is chosen on these very cases; `face_value`, of
            acting wherever the probability reaches the ratio, is free of that hindsight.

        Example:
            >>> value = xuncert.example("demo").uncert.events(30).uncert.cost_loss(0.1)
            >>> bool(0 < value["face_value"] <= value["value"] < 1)
            True
        """
        from xuncert.blocks import run
        from xuncert.verification import cost_loss_plan

        return run(cost_loss_plan(self._verifiable(), ratio, by, weights))

    # Figures and files. The writers take any gridded or site object, and never overwrite an input.

    @property
    def plot(self) -> Plots:
        """Draw maps and diagnostics. Each function of `xuncert.plot` is a method of this.

        Example:
            >>> figure = xuncert.example("demo").isel(step=0).uncert.plot.exceedance(30)
        """
        return Plots(self._obj)

    def to_geotiff(self, path: FilePath) -> list[Path]:
        """Save maps as Cloud-Optimised GeoTIFFs, each with a QGIS style beside it.

        Args:
            path: A folder gets a file per variable, step and threshold, and `layers.qlr` to load
                them all. A name that ends in `.tif` gets one file with a band per map.

        Returns:
            The paths that were written.

        Example:
            >>> chance = xuncert.example("demo").isel(init=-1).uncert.exceedance(30)
            >>> sorted(path.name for path in chance.uncert.to_geotiff("risk.tif"))
            ['risk.qml', 'risk.tif']
        """
        from xuncert.io.write import to_geotiff

        return to_geotiff(self._obj, path)

    def to_netcdf(self, path: FilePath) -> list[Path]:
        """Save a forecast, a calibration or any result as one CF NetCDF file.

        Args:
            path: The file to write. xarray, GDAL and QGIS open it.

        Returns:
            The path that was written, in a list.

        Example:
            >>> (path,) = xuncert.example("demo").isel(init=-1).uncert.to_netcdf("latest.nc")
            >>> xuncert.open_forecast(path)["forecast"].dims
            ('step', 'y', 'x', 'quantile')
        """
        from xuncert.io.write import to_netcdf

        return to_netcdf(self._obj, path)

    def to_zarr(
        self, path: FilePath, storage_options: Mapping[str, Any] | None = None
    ) -> list["Location"]:
        """Save as a Zarr store, with the same content as `to_netcdf`.

        Args:
            path: The store to write, which is a folder or a URL. At a URL, only a store that
                xuncert wrote is replaced.
            storage_options: fsspec's options for a URL, such as credentials.

        Returns:
            The path that was written, in a list.

        Example:
            >>> xuncert.example("demo").isel(init=-1).uncert.to_zarr("latest.zarr")[0].name
            'latest.zarr'
        """
        from xuncert.io.write import to_zarr

        return to_zarr(self._obj, path, storage_options)

    def to_geojson(self, path: FilePath, crs: Any = None) -> list[Path]:
        """Save sites as points, or hotspots as outlines, in longitude and latitude.

        Args:
            path: The file to write. It gets a feature per site and step, or per hotspot.
            crs: The CRS of `x` and `y`, if the object has none.

        Returns:
            The path that was written, in a list.

        Example:
            >>> hotspots = xuncert.example("demo").isel(init=-1).uncert.hotspots(30)
            >>> hotspots.uncert.to_geojson("hotspots.geojson")[0].name
            'hotspots.geojson'
        """
        from xuncert.io.write import to_geojson

        return to_geojson(self._obj, path, crs)

    def to_geopackage(self, path: FilePath) -> list[Path]:
        """Save zones, sites or hotspots as a styled layer, in their own CRS.

        Zones get their own shapes and attributes back. Zones and sites get a feature each, with a
        column per variable, step and level; of several inits, the latest is written.

        Args:
            path: The file to write. QGIS finds the style inside it.

        Returns:
            The path that was written, in a list.

        Example:
            >>> hotspots = xuncert.example("demo").isel(init=-1).uncert.hotspots(30)
            >>> hotspots.uncert.to_geopackage("hotspots.gpkg")[0].name
            'hotspots.gpkg'
        """
        from xuncert.io.write import to_geopackage

        return to_geopackage(self._obj, path)

    def to_csv(self, path: FilePath) -> list[Path]:
        """Save as a table, with a row per case and a column per variable and level.

        Text that a spreadsheet would run as a formula is escaped.

        Args:
            path: The file to write.

        Returns:
            The path that was written, in a list.

        Example:
            >>> (path,) = xuncert.example("demo").uncert.scores().uncert.to_csv("scores.csv")
            >>> pd.read_csv(path)["step"].tolist()
            [1, 2, 3]
        """
        from xuncert.io.write import to_csv

        return to_csv(self._obj, path)

    def to_table(self) -> pd.DataFrame:
        """Convert to a table, with a row per case and a column per variable and level.

        Returns:
            A DataFrame. A forecast that was read from a table has that table's columns, ids and
            row order, followed by whatever was added since.

        Example:
            >>> table = pd.DataFrame({"id": ["a", "b"], "rain_q10": [1, 2], "rain_q90": [4, 6]})
            >>> list(xuncert.as_forecast(table).uncert.to_table())
            ['id', 'rain_q10', 'rain_q90']
        """
        from xuncert.cube.tables import to_table

        return to_table(self._obj)
