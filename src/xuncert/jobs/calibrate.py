"""The job `calibrate`: from a forecast and its history to calibrated files and maps.

Each stage works from the files of the stages before it. So a killed job can resume at any stage,
and a run from a saved calibration writes what a run from its history does.
"""

import contextlib
import json
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from xuncert import blocks
from xuncert.calibration import pipeline
from xuncert.calibration.cross_validation import cross_validation_scores
from xuncert.calibration.fit_and_apply import check_compatible, ready_to_apply, ready_to_fit
from xuncert.calibration.saved import match_steps
from xuncert.cube.align import align_to, take_along
from xuncert.cube.crs import crs_of
from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.folds import time_order
from xuncert.cube.kinds import QUANTILES, forecast_of, has_outcomes, kind_of
from xuncert.errors import GridMismatchError, InputError
from xuncert.io import write
from xuncert.io.read import open_forecast
from xuncert.io.urls import Location
from xuncert.io.write import overlays
from xuncert.io.write.qgis import QgisLayer
from xuncert.jobs import terciles, totals
from xuncert.jobs.dry_run import estimate_costs, fit_passes
from xuncert.jobs.fit import fit_options, scoring_of, write_fit
from xuncert.jobs.monitoring import add_own_scores
from xuncert.jobs.result import JobResult
from xuncert.jobs.sources import load_if_small, open_calibration, open_for, summary_of
from xuncert.jobs.specs.forecasts import CalibrateJob
from xuncert.jobs.summary import add_calibration, report_calibration, scores_table
from xuncert.jobs.workspace import Workspace
from xuncert.products import exceedance, hotspots_plan, predictive_sd
from xuncert.products.exceedance import extrapolated
from xuncert.products.neighbours import has_places
from xuncert.products.residuals import ERROR_MAPS, unobserved_places

Report = Callable[[JobResult, xr.Dataset, xr.Dataset], None]
"""Takes the summary, the calibration and the maps."""
UNSEEN_STEPS = "Steps with no fit of their own"


def describe(job: CalibrateJob) -> JobResult:
    forecast, history, summary = _inputs(job)
    past = forecast if history is None else history
    passes = [] if job.calibration else [fit_passes(past, fit_options(job, past))]
    passes += ["1 to score and write"] if history is None else ["1 to score", "1 to write"]
    cube = f"{_cube_name(job)} (about {format_bytes(forecast.nbytes * (1 + job.keep_original))})"
    outputs = [cube, "calibration.nc", "scores.csv", f"maps of {forecast.sizes['step']} step(s)"]
    outputs += totals.planned_outputs(job, forecast, job.below)
    summary.facts |= estimate_costs(job, past, passes, outputs)
    return summary


def run(job: CalibrateJob, work: Workspace, report: Report | None = None) -> JobResult:
    """`report` writes another report than the usual one."""
    forecast, history, summary = _inputs(job)
    options = fit_options(job, forecast)
    cube = work.cube_path(_cube_name(job))
    tables = [work.path("scores.csv"), work.path("exceedance_scores.csv")]
    exposure = totals.open_weights(forecast, job.exposure, "exposure") if job.exposure else None
    what = totals.total_options(job, forecast, job.below)
    if job.calibration:
        saved = job.calibration
    else:
        saved = work.path("calibration.nc")
        if history is None:
            both = partial(_write_both, job, options, forecast, saved, cube)
            work.stage("calibration and forecast", both)
        else:
            work.stage("calibration", partial(write_fit, history, job, options, saved))
    with open_calibration(saved) as calibration:
        job = _with_fitted_thresholds(job, calibration)
        job = totals.with_cell_thresholds(job, job.threshold)
        if job.calibration or history is not None:
            transfer = partial(_write_forecast, job, options, forecast, calibration, cube)
            work.stage("forecast", transfer)
        if job.calibration and not work.is_input(work.folder / "calibration.nc"):
            work.stage("calibration", partial(_copy, saved, work.path("calibration.nc")))
        add_calibration(summary, calibration)
        with contextlib.closing(open_forecast(cube)) as result:
            maps = _maps(result, forecast)
            if job.terciles:
                maps = terciles.with_terciles(maps, result, history, work, summary)
            summary.notes += write.layer_notes(maps) + _notes(job, result, calibration)
            summary.notes += _unobserved_note(maps)
            if "model" in calibration.dims:
                work.stage("scores", partial(_write_scores, calibration, tables))
            fit = calibration if job.calibration or history is not None else None
            if fit is not None:
                add_own_scores(summary, forecast, result, fit, options.get("predictors"))
            totalled = totals.write_totals(job, what, result, fit, job.below, work, cube.suffix)
            if totalled is not None:
                totals.add_totals(summary, totalled, job)
            zones = totals.zone_maps(totalled)
            outlines = _write_hotspots(maps, exposure, job, work)
            work.stage("maps", lambda: write.write_layers(maps, work.folder, zones, outlines))
            (report or partial(report_calibration, job, work, zones=zones))(
                summary, calibration, maps
            )
    return summary


def _cube_name(job: CalibrateJob) -> str:
    return "forecast.zarr" if job.format == "zarr" else "forecast.nc"


def _inputs(job: CalibrateJob) -> tuple[xr.Dataset, xr.Dataset | None, JobResult]:
    """The forecast and the history, opened and found to suit each other."""
    forecast, history = open_for(job.forecast, job.threshold, job.below, blend=True), None
    summary = JobResult({"Forecast": summary_of(job.forecast, forecast)})
    if job.history:
        history = open_for(job.history, job.threshold, job.below, blend=True)
        if not has_outcomes(history):
            raise InputError(
                f"The history {job.history.name} has no observations to fit on. "
                "Give them with --history-observed (in a catalog, as the history's `observed`)."
            )
        summary.facts["History"] = summary_of(job.history, history)
        history = ready_to_fit(history, {})
        forecast = ready_to_apply(forecast, history)
        check_compatible(forecast, history, job.unseen_steps)
    elif job.calibration:
        summary.facts["Calibration"] = job.calibration.name
        with open_calibration(job.calibration) as calibration:
            forecast = ready_to_apply(forecast, calibration)
    elif not has_outcomes(forecast):
        raise InputError(
            f"{job.forecast.name} has no observations to fit on. Give them with --observed, or "
            "a past forecast that has them with --history, or a saved fit with --calibration."
        )
    else:
        forecast = ready_to_fit(forecast, {})
    if job.terciles:
        terciles.check_history(forecast, history)
    return forecast, history, summary


def _with_fitted_thresholds(job: CalibrateJob, calibration: xr.Dataset) -> CalibrateJob:
    """A job that names no threshold gets those that its calibration was fitted for."""
    if job.threshold or "stage_coefficients" not in calibration:
        return job
    below = job.below or calibration["stage_coefficients"].attrs["relation"] == "<"
    thresholds = calibration["threshold"].values.tolist()
    return job.model_copy(update={"threshold": thresholds, "below": below})


def _write_scores(calibration: xr.Dataset, paths: list[Path]) -> list[Path]:
    evidence = cross_validation_scores(calibration)
    tables = zip((evidence.scores, evidence.event_scores), paths, strict=True)
    return [write.to_csv(scores_table(t), path)[0] for t, path in tables if t is not None]


def _write_both(
    job: CalibrateJob, options: dict[str, Any], ds: xr.Dataset, saved: Path, cube: Location
) -> list[Location]:
    """For a hindcast that is its own history, one pass gives the scores and the new values."""
    ds = load_if_small(ds)
    result, calibration = pipeline.calibrate(ds, None, options, job.keep_original, scoring_of(job))
    assert calibration is not None
    calibration = totals.with_totals_fit(calibration, ds, job, options, job.below)
    plans = write.write_netcdf(calibration, saved), _write_cube(job, result, calibration, cube)
    return [path for paths in blocks.run(blocks.together(*plans)) for path in paths]


def _write_forecast(
    job: CalibrateJob,
    options: dict[str, Any],
    ds: xr.Dataset,
    calibration: xr.Dataset,
    cube: Location,
) -> Sequence[Location]:
    options = {key: options[key] for key in options.keys() & pipeline.APPLY_OPTIONS}
    result, _ = pipeline.calibrate(
        load_if_small(ds), calibration, options, job.keep_original, online=job.online
    )
    return blocks.run(_write_cube(job, result, calibration, cube))


def _write_cube(
    job: CalibrateJob, result: xr.Dataset, calibration: xr.Dataset, path: Location
) -> blocks.Plan[Sequence[Location]]:
    result = result.assign_coords(evaluation=result["evaluation"].variable.compute())
    if job.threshold and kind_of(result) is QUANTILES:
        threshold = job.threshold if len(job.threshold) > 1 else job.threshold[0]
        result["exceedance"] = exceedance(result, threshold, job.below)
    result = result.assign(_error_maps(calibration, result))
    return (write.write_zarr if job.format == "zarr" else write.write_netcdf)(result, path)


def _error_maps(calibration: xr.Dataset, ds: xr.Dataset) -> dict[str, xr.Variable]:
    """The history's error maps on the forecast's cells and steps; none if it lies elsewhere."""
    if ERROR_MAPS[0] not in calibration or space_dims(calibration[ERROR_MAPS]) != space_dims(ds):
        return {}
    own = match_steps(ds["step"].variable, calibration["step"].variable, "raw")
    maps = take_along(calibration[ERROR_MAPS].drop_vars("step"), "step", own)
    try:
        maps = align_to(maps, ds, "the error maps", subset=True)
    except GridMismatchError:
        return {}
    return {name: maps[name].variable for name in ERROR_MAPS}


def _maps(result: xr.Dataset, source: xr.Dataset) -> xr.Dataset:
    """The maps for a GIS: those of the latest init, and the error maps."""
    if "init" in result.dims:
        result = result.isel(init=time_order(result["init"])[-1])
    wanted = ["exceedance", "probability", "extrapolated", "forecast", *ERROR_MAPS]
    maps = load_if_small(result[[name for name in wanted if name in result]])
    if "exceedance" in maps and "threshold" not in maps.dims:  # a scalar would label every map
        maps = maps.drop_vars("threshold").assign(
            exceedance=maps["exceedance"].expand_dims("threshold")
        )
    if kind_of(maps) is QUANTILES:
        maps["predictive_sd"] = predictive_sd(maps)
    if "exceedance" in maps:
        maps["extrapolated"] = extrapolated(maps, maps["threshold"].values.tolist())
    if "extrapolated" in maps:
        known = maps["exceedance" if "exceedance" in maps else "probability"].notnull()
        maps["extrapolated"] = maps["extrapolated"].astype("float32").where(known)
    maps = drop_distribution_coords(maps)
    maps.encoding["source"] = source.encoding.get("source")
    return maps


def _notes(job: CalibrateJob, result: xr.Dataset, calibration: xr.Dataset) -> list[str]:
    notes = []
    if kind_of(result) is QUANTILES and not job.threshold:
        notes.append("For hotspots and maps of the chance of exceeding a value, add --threshold.")
    fitted = np.ravel(calibration.coords.get("threshold", []))
    if "exceedance" in result and not set(job.threshold) <= set(fitted):
        notes.append("For held-out scores at a threshold, give it to `xuncert fit` as well.")
    if unseen := forecast_of(result).attrs.get("unseen_steps"):
        notes.append(f"{UNSEEN_STEPS}, and what was done: {unseen}.")
    if ERROR_MAPS[0] in calibration and ERROR_MAPS[0] not in result:
        notes.append(
            "The history lies on other cells, so its error maps are in calibration.nc only."
        )
    return notes


def _unobserved_note(maps: xr.Dataset) -> list[str]:
    if (unobserved := unobserved_places(maps)) is None:
        return []
    has_forecast = maps["forecast"].isel(step=0, quantile=0).notnull()
    counts = blocks.together(*(blocks.compute(each.sum()) for each in (unobserved, has_forecast)))
    count, total = map(int, blocks.run(counts))
    if not count:
        return []
    return [
        f"{count:,} of {total:,} places have no observations in the history. "
        "They get their corrections from the other places, and no score covers them."
    ]


def _copy(source: Location, path: Path) -> list[Path]:
    with write.atomic_write(path) as draft:
        shutil.copyfile(source, draft)
    return [path]


def _write_hotspots(
    maps: xr.Dataset, exposure: xr.DataArray | None, settings: CalibrateJob, work: Workspace
) -> list[QgisLayer]:
    """Write the hotspots as GeoJSON and return their layers, or as a table if there is no CRS."""
    chances = maps.get("exceedance", maps.get("probability"))
    if chances is None or not has_places(chances):
        if exposure is not None:
            work.notes.append("The exposure is unused: hotspots need --threshold, and x and y.")
        return []
    crs = crs_of(maps)
    path = work.path("hotspots.geojson" if crs else "hotspots.csv")
    rows, least = work.private / "hotspots.rows", settings.hotspot_probability

    def save() -> list[Path]:
        ds = chances.to_dataset(name="probability")
        found = blocks.run(hotspots_plan(ds, None, least, False, exposure, settings.top_hotspots))
        if not crs:
            return write.to_csv(found.drop_vars("geometry"), path)
        spans = json.dumps(overlays.hotspot_rows(found, chances))
        return write.to_geojson(found, path, crs) + write.write_text(spans, rows)

    work.stage("hotspots", save)
    spans = json.loads(rows.read_bytes()) if crs else {}
    return overlays.hotspot_layers(path, spans, least, "site" in chances.dims)
