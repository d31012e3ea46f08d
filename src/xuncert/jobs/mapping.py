"""The job `map`: run `monte_carlo` on files, and write its maps, points, scores and report."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils import all_estimators

from xuncert.cube.crs import crs_of
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.evaluation import HELD_OUT_IN_SPACE
from xuncert.cube.intake.raster_stack import select_layer
from xuncert.errors import OptionError
from xuncert.io import write
from xuncert.io.covariates import is_table, open_covariates, open_layers, open_table_or_rasters
from xuncert.io.read import open_forecast
from xuncert.io.read.tables import read_table
from xuncert.io.write.labels import units_of
from xuncert.io.write.overlays import sample_layer
from xuncert.io.write.rows import rows_of
from xuncert.jobs import totals
from xuncert.jobs.dry_run import estimate_map_costs
from xuncert.jobs.result import JobResult
from xuncert.jobs.sources import load_if_small
from xuncert.jobs.specs.mapping import MapJob
from xuncert.jobs.summary import format_number, write_report
from xuncert.jobs.workspace import Workspace
from xuncert.messages import shortlist, suggestion
from xuncert.montecarlo.api import place_of_points, run_experiment
from xuncert.montecarlo.error_prediction.amounts import SUMMARIES
from xuncert.montecarlo.error_prediction.predictor import APPLICABILITY
from xuncert.montecarlo.experiment import Experiment, prepare_experiment
from xuncert.montecarlo.models import BUILT_IN
from xuncert.montecarlo.point_table import table_sites
from xuncert.montecarlo.result import summarise
from xuncert.montecarlo.runs.loop import show_warnings_once
from xuncert.montecarlo.simulation.calls import aggregate, check_simulable
from xuncert.plot.reporting.monte_carlo import cautions, monte_carlo_page
from xuncert.products import exceedance
from xuncert.totals.definition import define_total
from xuncert.verification.score_table import shown_scores

_MOST_PRINTED_CLASSES = 6
_CLASS_SCORES = ("log_loss", "brier", "accuracy", "roc_auc", "skill_log_loss")


def describe(job: MapJob) -> JobResult:
    experiment = _prepare(job)
    samples, outputs = experiment.samples, ["scores.csv"]
    if samples.table is not None:
        outputs += ["points.csv", *["points.geojson"] * bool(crs_of(samples.sites))]
    if not experiment.is_per_point:
        outputs.append("layers for a GIS")
    if _total_options(job, experiment) is not None:
        outputs += ["totals.nc", "zones.csv", *["zones.gpkg"] * bool(job.zones)]
    if samples.classes is None:
        maps = len((*SUMMARIES, *experiment.levels, *job.threshold)) + 2
    else:
        maps, outputs = 2 + 3 * len(samples.classes), [*outputs, "confusion.csv"]
    outcome = _describe_summary(job, summarise(experiment))
    outcome.facts |= estimate_map_costs(job, experiment.domain, maps + len(APPLICABILITY), outputs)
    return outcome


def run(job: MapJob, work: Workspace) -> JobResult:
    job = totals.with_cell_thresholds(job, job.threshold)
    experiment, saved = _prepare(job), work.path("maps.nc")
    table, what = experiment.samples.table, _total_options(job, experiment)
    points = [] if table is None else [work.path("points.csv"), work.path("points.geojson")]
    has_classes = experiment.samples.classes is not None
    scores = [work.path(name) for name in ("scores.csv", *["confusion.csv"] * has_classes)]
    layers = ("most_likely", "entropy") if has_classes else (*SUMMARIES, "quantiles")
    for name in (*layers, "prediction_mean", "prediction_sd"):
        work.path(f"{name}.tif")  # raises now, before the runs, if it would overwrite an input
    with show_warnings_once():
        work.stage("runs", lambda: write.to_netcdf(_compute_result(job, experiment), saved))
    with xr.open_dataset(saved, decode_coords="all", chunks={}) as result:
        outcome, zones = _describe_summary(job, result.attrs), None
        _add_scores(outcome, result)
        work.stage("scores", partial(_write_scores, result, *scores))
        if table is not None:
            work.stage("points", partial(_write_points, job, experiment, table, result, *points))
        if what is not None:
            totalled = _write_totals(job, what, result, work)
            totals.add_totals(outcome, totalled, job)
            zones = totals.zone_maps(totalled)
        if not experiment.is_per_point:
            maps = _map_variables(result, experiment)
            samples = [sample_layer(path) for path in points[1:] if path in work.files]
            work.stage("maps", lambda: write.write_layers(maps, work.folder, zones, samples))
            outcome.notes += write.layer_notes(maps)
        write_report(job, work, outcome, lambda: monte_carlo_page(result, zones))
        outcome.notes[:0] = cautions(result)  # the report has them in its verdict
    if table is not None and crs_of(experiment.samples.sites) is None:
        outcome.notes.append("For points.geojson, the points need coordinates and a CRS (--crs).")
    return outcome


def _total_options(job: MapJob, experiment: Experiment) -> dict[str, Any] | None:
    """Read the zones, and refuse bad ones before the runs. None if no totals are asked for."""
    if not job.wants_totals:
        return None
    check_simulable(experiment.samples.classes is not None, experiment.is_per_point)
    what = totals.zone_options(job, experiment.domain, job.below)
    define_total(next(iter(experiment.domain.values())), **what)
    return what


def _write_totals(
    job: MapJob, what: dict[str, Any], result: xr.Dataset, work: Workspace
) -> xr.Dataset:
    cube, table = work.path("totals.nc"), work.path("zones.csv")

    def save() -> list[Path]:
        found = aggregate(load_if_small(result), what, None, job.seed, {})
        found = totals.with_chances(found, job, job.below)
        return write.to_netcdf(found, cube) + write.to_csv(found, table)

    work.stage("totals", save)
    with contextlib.closing(open_forecast(cube)) as saved:
        return saved.load()


def _prepare(job: MapJob) -> Experiment:
    """Open the job's files with its reading hints, and check them as `monte_carlo` does."""
    source, crs = job.points, job.crs or job.points.hints.crs
    stated = (each.hints.crs for each in job.covariates if each.hints.crs)
    raster_crs = job.raster_crs or next(stated, None)
    points: Any
    if len(source.path) == 1 and is_table(source.path[0]):
        encoding = {"encoding": job.encoding or source.hints.encoding}
        points = read_table(source.path[0], source.hints.model_copy(update=encoding))
        if job.target is None:
            raise OptionError(f"Name the column to map with --target: {list(points.columns[:40])}")
    else:
        raster_crs = raster_crs or crs
        points = select_layer(open_covariates(source.path, raster_crs), job.target)
    paths = [path for each in job.covariates for path in each.path]
    covariates: Any = job.columns or None
    if paths:
        covariates = (open_layers if job.regrid else open_covariates)(paths, raster_crs)
    inputs = {"points": points, "covariates": covariates, "crs": crs}
    inputs |= {"scenario": _open_scenario(job, raster_crs), "estimator": _make_estimator(job)}
    inputs |= job.arguments() | place_of_points(points, job.coordinates, crs)
    experiment = prepare_experiment(**inputs)
    if job.threshold and experiment.samples.classes is not None:
        raise OptionError(
            f"--threshold is for amounts, and {experiment.samples.target!r} holds classes, whose "
            "probabilities are mapped anyway. Leave it out."
        )
    return experiment


def _open_scenario(job: MapJob, crs: str | None) -> Any:
    if len(job.scenario) == 1 and job.scenario[0][0] is None:
        return open_table_or_rasters(job.scenario[0][1], crs)
    parts = (open_covariates({name: path} if name else path, crs) for name, path in job.scenario)
    return {name: layer for part in parts for name, layer in part.items()} or None


def _make_estimator(job: MapJob) -> Any:
    """Accept only built-in and scikit-learn estimators, so a catalog cannot name code to run."""
    if job.estimator in BUILT_IN:
        if job.parameter:
            raise OptionError(
                f"--parameter is for scikit-learn's estimators. For {job.estimator}, give one "
                "value to --vary."
            )
        return job.estimator
    known = dict(all_estimators(["regressor", "classifier"]))
    if (name := job.estimator.rpartition(".")[2]) not in known:
        raise OptionError(
            f"There is no estimator {job.estimator!r}. {suggestion(name, [*BUILT_IN, *known])}"
        )
    try:
        return known[name](**dict(job.parameter))
    except TypeError as error:
        raise OptionError(f"--parameter does not suit {name}: {error}.") from None


def _compute_result(job: MapJob, experiment: Experiment) -> xr.Dataset:
    result = run_experiment(experiment)
    if job.threshold:
        result["exceedance"] = exceedance(result[["forecast"]], job.threshold, job.below)
    return result


def _map_variables(result: xr.Dataset, experiment: Experiment) -> xr.Dataset:
    space = set(experiment.domain.dims)
    names = [n for n, v in result.items() if space <= set(v.dims) and "repeat" not in v.dims]
    return drop_distribution_coords(result[names])


def _write_points(
    job: MapJob,
    experiment: Experiment,
    table: pd.DataFrame,
    result: xr.Dataset,
    csv: Path,
    geojson: Path,
) -> list[Path]:
    """Write every row of the user's table with its results, which are blank for rows left out."""
    dim = "sample" if "sample" in result.dims else "site"
    own = result[[n for n, v in result.items() if dim in v.dims and "repeat" not in v.dims]]
    if "exceedance" in own:
        chances = own["exceedance"].to_dataset("threshold")
        own = own.drop_dims("threshold").assign({f"exceedance_{t:g}": chances[t] for t in chances})
    if "category" in own.dims:
        own = _with_class_columns(own)
    own = own.drop_vars([name for name in own.coords if name != "quantile"])
    new = rows_of(own.drop_vars(["observed", "site_target"], errors="ignore"))
    new = new.drop(columns=dim, errors="ignore")
    new = new.set_axis(experiment.samples.rows).astype({"site_runs": "Int64"})
    while clashes := [name for name in new if name in table]:
        new = new.rename(columns={name: f"new_{name}" for name in clashes})
    frame = table.reset_index(drop=True).join(new)
    paths = write.to_csv(frame, csv)
    if crs := crs_of(experiment.samples.sites):
        place = place_of_points(table, job.coordinates, job.crs or job.points.hints.crs)
        sites = table_sites(table, **place, like=experiment.samples.sites)
        shapes = [
            {"type": "Point", "coordinates": pair} if np.isfinite(pair).all() else None
            for pair in np.column_stack([sites["x"], sites["y"]]).tolist()
        ]
        frame = frame.rename(columns={"geometry": "original_geometry"}).assign(geometry=shapes)
        paths += write.to_geojson(frame, geojson, crs)
    return paths


def _with_class_columns(samples: xr.Dataset) -> xr.Dataset:
    """Give each class's values a variable of their own, and the most likely class its label."""
    classes, columns = samples["category"].values, {}
    for name, array in samples.items():
        if str(name).endswith("most_likely"):
            labels = dict(zip(array.attrs["flag_values"], classes.tolist(), strict=True))
            columns[name] = array.copy(data=np.array([*map(labels.get, array.values)], object))
        elif "category" not in array.dims:
            columns[name] = array
        elif not str(name).endswith("event") and "component" not in array.dims:
            columns |= {f"{name}_{c}": array.sel(category=c, drop=True) for c in classes}
    return xr.Dataset(columns)


def _write_scores(result: xr.Dataset, path: Path, confusion: Path | None = None) -> list[Path]:
    scores = {name: [array.values[()]] for name, array in result.items() if not array.ndim}
    labels = {"model": result.attrs["estimator"], "evaluation": HELD_OUT_IN_SPACE}
    paths = write.to_csv(pd.DataFrame(labels | scores), path)
    return paths + (write.to_csv(_confusion_table(result), confusion) if confusion else [])


def _confusion_table(result: xr.Dataset) -> pd.DataFrame:
    counts = result["confusion"].transpose("observed_category", "category").values
    classes = pd.Index(result["category"].values.astype(str), name="observed")
    return pd.DataFrame(counts, classes, [f"predicted {label}" for label in classes])


def _describe_summary(job: MapJob, summary: dict[Any, Any]) -> JobResult:
    transform = summary["target_transform"]
    facts = {
        "Target": summary["target"]
        + ("" if transform == "none" else f", fitted as its {transform}"),
        "Samples": f"{summary['n_points']:,} of {job.points.name}; left out: {summary['left_out']}",
        "Covariates": summary["covariates"],
        "Estimator": ": ".join(summary[key] for key in ("estimator", "members") if key in summary),
        "Runs": f"{summary['n_runs']:,}: {summary['resampling']}",
    }
    if summary["other_components"] != "none":
        facts["Also varied"] = summary["other_components"]
    return JobResult(facts)


def _add_scores(outcome: JobResult, result: xr.Dataset) -> None:
    outcome.facts["Error model"] = result.attrs["error_model"]
    places = "cells" if "y" in result.dims else "points"
    outcome.facts["Applicable"] = f"{float(result['applicable'].mean()):.1%} of {places}"
    (_add_class_scores if "probability" in result else _add_amount_scores)(outcome, result)


def _add_amount_scores(outcome: JobResult, result: xr.Dataset) -> None:
    nominal = result["coverage"].attrs["nominal_coverage"]
    title = f"Held-out scores; {100 * nominal:.3g}% intervals"
    outcome.tables[title] = _score_rows(result, shown_scores(result, "map"))
    means = result[["estimate", "estimate_sd"]].mean(keep_attrs=True).compute()
    estimate, sd = (f"{float(a):.4g} {units_of(a)}".strip() for a in means.values())
    outcome.notes.append(
        f"estimate averages {estimate}, and estimate_sd, the error to expect in it, {sd}. "
        "prediction_sd is only how much the fit varies between runs."
    )


def _add_class_scores(outcome: JobResult, result: xr.Dataset) -> None:
    outcome.facts["Classes"] = shortlist(result["category"].values)
    outcome.tables["Held-out scores"] = _score_rows(
        result, [n for n in _CLASS_SCORES if n in result]
    )
    if result.sizes["category"] <= _MOST_PRINTED_CLASSES:
        table = _confusion_table(result).reset_index().astype(str)
        outcome.tables["Held-out samples by class"] = [list(table), *table.to_numpy().tolist()]


def _score_rows(result: xr.Dataset, names: list[str]) -> list[list[str]]:
    return [names, [format_number(float(result[name])) for name in names]]
