"""The job `forecast`: from a plain series to a calibrated forecast and its risk maps.

It writes the series' hindcast, which the job `calibrate` takes as the history of the last init.
"""

from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from xuncert import blocks
from xuncert.calibration.cross_validation import cross_validation_scores
from xuncert.cube.hints import Hints
from xuncert.cube.times import label_text, labels_text
from xuncert.errors import InputError, OptionError
from xuncert.io import write
from xuncert.io.read import open_forecast
from xuncert.io.read.series import open_series
from xuncert.jobs import calibrate
from xuncert.jobs.dry_run import estimate_costs
from xuncert.jobs.result import JobResult
from xuncert.jobs.sources import load_if_small, sizes_text, units_text
from xuncert.jobs.specs.forecasts import CalibrateJob, CalibrateSettings
from xuncert.jobs.specs.series import ForecastJob
from xuncert.jobs.summary import NO_SCORES, add_score_tables, rows_by_score, write_report
from xuncert.jobs.workspace import Workspace
from xuncert.plot.reporting.series_report import series_page, untested_note
from xuncert.series import hindcast
from xuncert.series.schedule import LEAST_VALUES, schedule_of
from xuncert.typing import Array
from xuncert.verification.scorecard import compute_scorecard


def describe(job: ForecastJob) -> JobResult:
    _, ds, _, summary = _inputs(job)
    outputs = [f"hindcast.nc (about {format_bytes(ds.nbytes)})", "forecast.nc", "maps"]
    summary.facts |= estimate_costs(job, ds, ["1 to forecast", "those of calibrate"], outputs)
    return summary


def run(job: ForecastJob, work: Workspace) -> JobResult:
    series, ds, fitted, summary = _inputs(job)
    paths = work.path("hindcast.nc"), work.private / "latest.nc"
    work.stage("hindcast", partial(_write_hindcast, ds, fitted, *paths))
    settings = job.model_dump(include=job.model_fields_set & CalibrateSettings.model_fields.keys())
    files = {"history": paths[0], "forecast": paths[1]}
    inner = CalibrateJob.of({"unseen_steps": "raw"} | settings | files)

    def report(outcome: JobResult, calibration: xr.Dataset, maps: xr.Dataset) -> None:
        own = {k: v for k, v in outcome.facts.items() if k not in ("Forecast", "History")}
        notes = [n for n in outcome.notes if not n.startswith((calibrate.UNSEEN_STEPS, NO_SCORES))]
        outcome.facts, outcome.notes = summary.facts | own, summary.notes + notes
        if not (card := cross_validation_scores(calibration)).pooled:
            with open_forecast(paths[0]) as history:  # its raw forecasts saw no outcome either
                models = {"raw": load_if_small(history)}
                card = compute_scorecard(models, job.threshold or None, job.below, job.interval)
            add_score_tables(outcome, card, rows_by_score, "past forecasts, before calibration")
            outcome.notes.append(
                "The scores are of past forecasts before calibration: too few of those are "
                "independent to test the calibration as well."
            )
        last = maps.drop_vars("evaluation").assign(persistence=ds["persistence"].variable[-1])
        write_report(job, work, outcome, lambda: series_page(card, last, series, job.change))

    return calibrate.run(inner, work, report)


def _inputs(job: ForecastJob) -> tuple[xr.DataArray, xr.Dataset, Array, JobResult]:
    """The series, its lazy hindcast, and which steps of that to calibrate on."""
    if job.series.example or job.series.observed:
        raise OptionError("forecast takes the series itself as its path, and nothing beside it.")
    series = open_series(job.series.path, job.series.hints)
    steps, fitted = _choose_steps(job, series)
    options = job.model_dump(include={"step_unit", "model", "change", "every", "levels"})
    ds = hindcast(series.chunk(), steps, **options)
    first, last = map(label_text, series["time"].values[[0, -1]])
    shape = sizes_text(series) + units_text(series)
    facts = {
        "Series": f"{job.series.description or job.series.name}: {shape}; {first} to {last}",
        "Model": f"{job.model}, run from {ds.sizes['init']} dates with only what was known on each",
    }
    added = f"The step {steps[0]:g} was added, since the series can test none of the others."
    notes = [added] * (len(steps) > len(job.steps)) + untested_note(ds, fitted)
    return series, ds, fitted, JobResult(facts, notes=notes)


def _choose_steps(job: ForecastJob, series: xr.DataArray) -> tuple[list[float], Array]:
    """The steps, with a shorter one if the fit needs it; and those that the fit is to use.

    It uses the tested steps, since on one outcome it would learn mostly noise. Only where even the
    shortest step is untested does it make do with that.
    """
    times, unit = series["time"].values, Hints(step_unit=job.step_unit).step_unit
    steps, shortest, fallback = sorted(job.steps), min(job.steps), None
    while shortest:
        tried = sorted({shortest, *steps})
        schedule = schedule_of(times, tried, unit, job.every)
        if schedule.tested.any():
            return tried, schedule.tested
        if (schedule.outcomes[:, 0] >= 0).any():
            fallback = tried, np.arange(len(tried)) == 0
        shortest = _shorter_step(shortest, unit)
    if fallback is None:
        raise InputError(
            f"The series, of {len(times)} dates from {label_text(times[0])}, cannot test any of "
            f"the steps {labels_text(steps)}, nor a shorter one. It needs "
            f"{LEAST_VALUES + 1} dates or more, and a step that lands on them: without "
            "--step-unit, steps count the samples."
        )
    return fallback


def _shorter_step(step: float, unit: str | None) -> float:
    """About half the step, or 0 if there is none. Only a year may be cut into parts."""
    if unit == "years" and step in (1, 0.5):
        return step / 2
    return step // 2


def _write_hindcast(ds: xr.Dataset, fitted: Array, history: Path, latest: Path) -> list[Path]:
    ds = load_if_small(ds)
    last = ds.drop_vars(["observed", "persistence"]).isel(init=[-1])
    plans = write.write_netcdf(ds.isel(step=fitted), history), write.write_netcdf(last, latest)
    return [path for paths in blocks.run(blocks.together(*plans)) for path in paths]
