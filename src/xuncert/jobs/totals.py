"""The stages of a job that make totals and scenarios, and what they add to its summary."""

import contextlib
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from xuncert.cube.align import align_to
from xuncert.cube.folds import time_order
from xuncert.cube.kinds import QUANTILES, kind_of, quantiles_of
from xuncert.cube.times import label_text
from xuncert.errors import InputError, TooFewCasesError
from xuncert.io import write
from xuncert.io.read import open_forecast
from xuncert.io.read.zones import read_zones
from xuncert.io.urls import Location
from xuncert.io.write.layers import ZONES
from xuncert.jobs.result import JobResult
from xuncert.jobs.sources import load_if_small, units_text
from xuncert.jobs.specs.totals import TotalSettings, ZoneSettings
from xuncert.jobs.summary import format_number
from xuncert.jobs.workspace import Workspace
from xuncert.products import exceedance
from xuncert.totals import calls
from xuncert.totals.definition import define_total
from xuncert.totals.history import with_map

Settings = TypeVar("Settings", bound=ZoneSettings)
_MAX_ROWS = 12
_SHOWN = ("coverage", "sharpness", "crps", "bias", "n_cases")


def open_weights(like: xr.Dataset, path: Location, what: str) -> xr.DataArray:
    """Open a raster on the forecast's cells. Another grid is refused before any work is done."""
    from xuncert.io.covariates import open_covariates

    layers = open_covariates([path])
    if len(layers) != 1:
        raise InputError(f"{path} has the layers {list(layers)}, but {what} takes just one.")
    return align_to(next(iter(layers.values())), like, what)


def zone_options(job: ZoneSettings, like: xr.Dataset, below: bool = False) -> dict[str, Any]:
    """The arguments of `define_total` that do not concern steps, with their files read."""
    return {
        "zones": job.zones and read_zones(job.zones, job.zone_id, job.zone_layer),
        "space": job.space,
        "weights": job.zone_weights and open_weights(like, job.zone_weights, "zone_weights"),
        "threshold": job.cell_threshold,
        "below": below and job.cell_threshold is not None,
    }


def total_options(job: TotalSettings, ds: xr.Dataset, below: bool) -> dict[str, Any] | None:
    """The arguments of `define_total`, checked against the forecast. None if none is asked for."""
    if (job.wants_totals or job.scenarios) and kind_of(ds) is not QUANTILES:
        quantiles_of(ds, "A total or a scenario")
    if not job.wants_totals:
        return None
    what = zone_options(job, ds, below)
    what.update(time=job.time, window=job.time_window)
    define_total(with_map(ds["forecast"]), **what)
    return what


def planned_outputs(job: TotalSettings, ds: xr.Dataset, below: bool) -> list[str]:
    """What a dry run lists. It checks the zones too."""
    what, outputs = total_options(job, ds, below), []
    if what is not None:
        outputs += ["totals.nc", *["zones.csv", "zones.gpkg"] * bool(job.zones)]
    if job.scenarios:
        size = ds["forecast"].nbytes // ds.sizes["quantile"] * job.scenarios
        outputs.append(f"{job.scenarios} scenarios (about {format_bytes(size)})")
    return outputs


def with_totals_fit(
    calibration: xr.Dataset,
    history: xr.Dataset,
    job: TotalSettings,
    options: dict[str, Any],
    below: bool,
) -> xr.Dataset:
    """The calibration, with what a later run needs for totals and scenarios."""
    if kind_of(history) is not QUANTILES:
        return calibration
    if job.wants_totals or job.scenarios:
        what = total_options(job, history, below)
        return calls.fit_for_totals(calibration, history, what, job.seed, options)
    with contextlib.suppress(TooFewCasesError):
        return calls.fit_for_scenarios(calibration, history, options)
    return calibration


def write_totals(
    job: TotalSettings, what: dict[str, Any] | None, ds: xr.Dataset, calibration: xr.Dataset | None,
    below: bool, work: Workspace, suffix: str,
) -> xr.Dataset | None:  # fmt: skip
    """Write the scenarios and totals of a calibrated forecast, and return the totals.

    Without a calibration, the forecast is its own history.
    """
    if job.scenarios:
        path = work.cube_path(f"scenarios{suffix}")
        save = write.to_zarr if suffix == ".zarr" else write.to_netcdf
        work.stage("scenarios", lambda: save(_scenarios(job, ds, calibration), path))
    if what is None:
        return None
    cube, table = work.path("totals.nc"), work.path("zones.csv")
    work.path(ZONES)  # refuses the file of the zones itself

    def save_totals() -> list[Path]:
        totals = calls.aggregate(load_if_small(ds), calibration, what, None, job.seed, {})
        totals = with_chances(totals, job, below)
        paths = write.to_netcdf(totals, cube)
        return paths + (
            write.to_csv(_results(totals), table) if "data_share" in totals.coords else []
        )

    work.stage("totals", save_totals)
    with contextlib.closing(open_forecast(cube)) as totals:
        return load_if_small(totals)


def _scenarios(job: TotalSettings, ds: xr.Dataset, calibration: xr.Dataset | None) -> xr.Dataset:
    members = calls.scenarios(load_if_small(ds), calibration, job.scenarios, None, job.seed, {})
    return members[["forecast"]]


def with_cell_thresholds(job: Settings, thresholds: list[float]) -> Settings:
    """Totals that are in the cells' units get the cells' thresholds, unless they have their own."""
    if job.zone_threshold or job.cell_threshold is not None or job.space == "sum":
        return job
    return job.model_copy(update={"zone_threshold": thresholds})


def with_chances(totals: xr.Dataset, job: ZoneSettings, below: bool) -> xr.Dataset:
    """The totals with `exceedance`, if the job has a threshold for them."""
    if not job.zone_threshold:
        return totals
    below = below and job.cell_threshold is None  # with one, `below` is about the cells
    return totals.assign(exceedance=exceedance(totals, job.zone_threshold, below))


def _results(totals: xr.Dataset) -> xr.Dataset:
    return totals[[name for name in ("exceedance", "forecast", "observed") if name in totals]]


def zone_maps(totals: xr.Dataset | None) -> xr.Dataset | None:
    """The results of the latest init, for the layers and the report. None without zones."""
    if totals is None or "data_share" not in totals.coords:
        return None
    if "init" in totals.dims:
        totals = totals.isel(init=time_order(totals["init"])[-1])
    return _results(totals)


def add_totals(summary: JobResult, totals: xr.Dataset, job: ZoneSettings) -> None:
    """Describe the totals and their held-out scores."""
    forecast = totals["forecast"]
    zones = f"; {totals.sizes['site']:,} zone(s)" if "data_share" in totals.coords else ""
    summary.facts["Totals"] = f"{forecast.attrs['long_name']}{units_text(forecast)}{zones}"
    if not job.zone_threshold:
        summary.notes.append("For the chance that a total passes a value, add --zone-threshold.")
    if zones:
        share = totals["data_share"]
        least = share.min([dim for dim in share.dims if dim != "site"]).values
        if partial := np.count_nonzero(least < 0.99):
            summary.notes.append(
                f"{partial:,} zone(s) have data for only a part of their area, or none. Their "
                "totals are of that part: see data_share."
            )
    if "heldout_coverage" in totals:
        scores = [totals[f"heldout_{name}"].values for name in _SHOWN]
        rows = [
            [label_text(step), *map(format_number, values[:-1]), f"{values[-1]:,.0f}"]
            for step, *values in zip(totals["step"].values, *scores, strict=True)
        ]
        attrs = totals["heldout_coverage"].attrs
        basis = f"{attrs['evaluation']}; {attrs['nominal_coverage']:.0%} intervals"
        title = f"Scores of the totals, {basis}"
        summary.tables[title] = [["step", *_SHOWN], *rows[:: -(-len(rows) // _MAX_ROWS)]]
