"""The commands. Each turns its arguments into a job, and hands that to `jobs.runner`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from xuncert.cli.display import show_error, show_heading, show_result
from xuncert.cli.options import (
    CLUSTER,
    HINTS,
    DryRun,
    Given,
    Group,
    Observed,
    Out,
    StorageOptions,
    source_entry,
    with_options,
)
from xuncert.cube.hints import SERIES_HINTS, Hints
from xuncert.errors import OptionError, RunError, XuncertError
from xuncert.io.urls import locate
from xuncert.jobs.specs.base import Job, Source
from xuncert.jobs.specs.mapping import MapJob, MapSettings, by_kind
from xuncert.jobs.specs.storage import Storage

_FORECAST_JOBS = "xuncert.jobs.specs.forecasts"
_TOTALS = Group("xuncert.jobs.specs.totals:TotalSettings", "Totals and scenarios")
_HISTORY_HINTS = Group(HINTS.model, without=(*HINTS.without, "observed"), prefix="history_")
_SERIES_HINTS = Group(HINTS.model, HINTS.heading, without=Hints.model_fields.keys() - SERIES_HINTS)


@with_options(
    settings=Group(f"{_FORECAST_JOBS}:CalibrateSettings"),
    totals=_TOTALS,
    hints=HINTS,
    history_hints=_HISTORY_HINTS,
    cluster=CLUSTER,
)
def calibrate(
    forecast: Annotated[list[str], typer.Argument(help="The forecast: a file, files or a glob.")],
    *,
    out: Out = "out",
    observed: Observed = None,
    history: Annotated[
        list[str] | None, typer.Option(help="A past forecast to fit on. By default, FORECAST.")
    ] = None,
    history_observed: Annotated[
        list[str] | None, typer.Option(help="The history's observations, if in other files.")
    ] = None,
    calibration: Annotated[str | None, typer.Option(help="A fit saved by `xuncert fit`.")] = None,
    storage_options: StorageOptions = None,
    dry_run: DryRun = False,
    settings: Given,
    totals: Given,
    hints: Given,
    history_hints: Given,
    cluster: Given,
) -> None:
    """Calibrate a forecast, and write it with its risk maps and held-out scores.

    Each option on how to read the files applies to the history too.
    To give the history another value, write it as in --history-variable.
    """
    from xuncert.jobs.specs.forecasts import CalibrateJob

    if not history and (history_observed or history_hints):
        raise OptionError("A --history-... option was given, but no --history. Add that file.")
    files = {
        "forecast": source_entry(forecast, observed, hints),
        "history": history and source_entry(history, history_observed, hints | history_hints),
        "calibration": calibration,
    }
    entry = files | settings | totals | {"cluster": cluster} | _storage(storage_options)
    _execute(CalibrateJob.of(entry), out, dry_run)


@with_options(
    settings=Group(f"{_FORECAST_JOBS}:FitSettings"), totals=_TOTALS, hints=HINTS, cluster=CLUSTER
)
def fit(
    history: Annotated[list[str], typer.Argument(help="A past forecast: a file, files or a glob.")],
    *,
    out: Annotated[str, typer.Option("--out", "-o", help="The file to write.")] = "calibration.nc",
    observed: Observed = None,
    storage_options: StorageOptions = None,
    dry_run: DryRun = False,
    settings: Given,
    totals: Given,
    hints: Given,
    cluster: Given,
) -> None:
    """Fit a calibration once, for `xuncert calibrate --calibration` to apply every day."""
    from xuncert.jobs.specs.forecasts import FitJob

    files = {"history": source_entry(history, observed, hints), "cluster": cluster}
    _execute(FitJob.of(files | settings | totals | _storage(storage_options)), out, dry_run)


@with_options(settings=Group(f"{_FORECAST_JOBS}:UpdateSettings"), hints=HINTS, cluster=CLUSTER)
def update(
    calibration: Annotated[str, typer.Argument(help="A fit saved by `xuncert fit`.")],
    recent: Annotated[list[str], typer.Argument(help="Raw forecasts whose outcomes have come in.")],
    *,
    out: Annotated[
        str, typer.Option("--out", "-o", help="The file to write. It may be CALIBRATION.")
    ] = "updated.nc",
    observed: Observed = None,
    storage_options: StorageOptions = None,
    dry_run: DryRun = False,
    settings: Given,
    hints: Given,
    cluster: Given,
) -> None:
    """Check a calibration against new outcomes, and let it learn from them."""
    from xuncert.jobs.specs.forecasts import UpdateJob

    files = {"calibration": calibration, "recent": source_entry(recent, observed, hints)}
    entry = files | settings | {"cluster": cluster} | _storage(storage_options)
    _execute(UpdateJob.of(entry), out, dry_run)


@with_options(
    settings=Group(
        "xuncert.jobs.specs.series:ForecastSettings", without=("unseen_steps", "online", "delay")
    ),
    hints=_SERIES_HINTS,
    cluster=CLUSTER,
)
def forecast(
    series: Annotated[list[str], typer.Argument(help="Observations: a file, files or a glob.")],
    *,
    out: Out = "out",
    storage_options: StorageOptions = None,
    dry_run: DryRun = False,
    settings: Given,
    hints: Given,
    cluster: Given,
) -> None:
    """Forecast a plain series of observations, with calibrated intervals and risk maps."""
    from xuncert.jobs.specs.series import ForecastJob

    files = {"series": source_entry(series, None, hints), "cluster": cluster}
    _execute(ForecastJob.of(files | settings | _storage(storage_options)), out, dry_run)


@with_options(cluster=CLUSTER)
def run(
    job: Annotated[str | None, typer.Argument(help="A job's name. Built in: demo, sst.")] = None,
    *,
    out: Out = "out",
    catalog: Annotated[
        str | None,
        typer.Option(help="The catalog. By default ./data_catalog.yaml, or the built-in."),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Run every job, each into a folder of its own.")
    ] = False,
    format: Annotated[str | None, typer.Option(help="netcdf or zarr, over the job's own.")] = None,
    storage_options: StorageOptions = None,
    dry_run: DryRun = False,
    cluster: Given,
) -> None:
    """Run a job from a data catalog."""
    from xuncert.jobs.catalog import find_catalog
    from xuncert.jobs.runner import local_output

    storage = Storage.of(_storage(storage_options)).storage_options
    found = find_catalog(locate(catalog, storage) if catalog else None, job)
    if every == bool(job):
        raise OptionError(f"Name one job ({', '.join(found.names)}), or pass --all.")
    if job:
        return _execute(found.job(job, cluster, format, storage), out, dry_run)
    failed, folder = [], local_output(out)
    for name in found.names:
        show_heading(name)
        try:
            entry = found.job(name, cluster, format, storage)
            _execute(entry, found.folder_of(name, folder), dry_run)
        except Exception as error:  # whatever the cause, the other jobs still run
            show_error(error)
            failed.append(name)
    if failed:
        raise RunError(f"{len(failed)} of {len(found.names)} jobs failed: {', '.join(failed)}.")
    return None


@with_options(settings=Group(f"{_FORECAST_JOBS}:VerifySettings"), hints=HINTS, cluster=CLUSTER)
def verify(
    forecast: Annotated[
        list[str],
        typer.Argument(help="A file, or a quoted glob, per forecast. The first is the reference."),
    ],
    *,
    out: Out = "out",
    observed: Observed = None,
    storage_options: StorageOptions = None,
    dry_run: DryRun = False,
    settings: Given,
    hints: Given,
    cluster: Given,
) -> None:
    """Score forecasts on the cases that they share, with confidence intervals."""
    from xuncert.jobs.specs.forecasts import VerifyJob

    files = {
        "forecast": [source_entry(path, observed, hints) for path in forecast],
        "cluster": cluster,
    }
    _execute(VerifyJob.of(files | settings | _storage(storage_options)), out, dry_run)


@with_options(settings=Group(MapSettings), cluster=CLUSTER)
def map_(
    points: Annotated[str, typer.Argument(help="A table of samples, or the target as a raster.")],
    covariates: Annotated[
        list[str] | None,
        typer.Argument(help="Rasters; or columns, for a result per point. None gives kriging."),
    ] = None,
    *,
    out: Out = "out",
    decimal: Annotated[str | None, typer.Option(help="The table's decimal mark: . or ,")] = None,
    storage_options: StorageOptions = None,
    dry_run: DryRun = False,
    settings: Given,
    cluster: Given,
) -> None:
    """Map samples of an amount or of classes, with the error and the area of applicability."""
    files = {"points": {"path": points, "decimal": decimal}, **by_kind(covariates or [])}
    entry = files | settings | {"cluster": cluster} | _storage(storage_options)
    _execute(MapJob.of(entry), out, dry_run)


@with_options(hints=Group(HINTS.model, HINTS.heading))
def inspect(
    file: Annotated[list[str], typer.Argument(help="A forecast: a file, files or a glob.")],
    *,
    observed: Observed = None,
    storage_options: StorageOptions = None,
    hints: Given,
) -> None:
    """Show how a file is understood, and the option that supplies whatever it lacks."""
    from xuncert.jobs.inspection import describe_file, describe_forecast

    data = Source.of(source_entry(file, observed, hints) | _storage(storage_options))
    try:
        show_result(describe_forecast(data))
    except XuncertError:
        show_result(describe_file(data))
        raise


def _storage(texts: list[str] | None) -> Given:
    return {"storage_options": texts or []}


def _execute(job: Job, out: str | Path, dry_run: bool) -> None:
    # A batch system ends a job with SIGTERM. Unwinding removes drafts and cancels workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    from xuncert.cli.progress import show_progress
    from xuncert.jobs.runner import describe_job, run_job

    show_result(describe_job(job, out) if dry_run else run_job(job, out, show_progress))
