"""The page for the result of `monte_carlo`, whose scores and samples are all held out."""

import xarray as xr

from xuncert import blocks
from xuncert.cube.model import as_forecast
from xuncert.plot.reporting.findings import Findings
from xuncert.plot.reporting.page import Page
from xuncert.plot.reporting.pictures import of_runs
from xuncert.plot.reporting.verdict import verdict_on_map
from xuncert.verification.review import along_model, diagrams_plan, folds_for

_AS_FORECAST = {
    "site_forecast": "forecast",
    "site_target": "observed",
    "site_x": "x",
    "site_y": "y",
}


def page_of_runs(result: xr.Dataset) -> Page:
    name = str(result.attrs.get("estimator", "model"))
    scores = result[[n for n, score in result.items() if not score.ndim]].reset_coords(drop=True)
    findings = Findings(along_model({name: scores.compute()}), None, *_diagrams(name, result))
    attrs = {k: v for k, v in result.attrs.items() if k not in ("Conventions", "history", "title")}
    facts = {k.removeprefix("n_").replace("_", " ").capitalize(): str(v) for k, v in attrs.items()}
    title = str(result.attrs.get("title", "Monte-Carlo maps"))
    return Page(title, verdict_on_map(result), [findings], {"Maps": of_runs(result)}, facts=facts)


def _diagrams(name: str, result: xr.Dataset) -> list[xr.Dataset]:
    """None where the target is a raster, since the result then keeps no samples."""
    if "site_target" in result:
        samples = result[["site_forecast", "site_target"]]
        samples = samples.rename({k: v for k, v in _AS_FORECAST.items() if k in samples.variables})
        samples = samples.rename({dim: "site" for dim in samples.dims if dim == "sample"})
    elif "observed" in result:
        samples = result[["forecast", "observed"]]
    else:
        return []
    shared = {name: as_forecast(samples.compute())}
    return blocks.run(diagrams_plan(shared, folds_for(shared)))
