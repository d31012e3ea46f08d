"""What a history says about its calibration, held out. It is saved inside the calibration."""

import pandas as pd
import xarray as xr

from xuncert.cube.evaluation import RAW
from xuncert.products import residual_maps
from xuncert.verification import lazy_scores

ERROR_MAPS = ["residual_sd", "residual_mean", "residual_rmse"]
MODELS = ["raw", "calibrated"]
_PREFIX = "heldout_"


def with_evidence(
    calibration: xr.Dataset,
    raw: xr.Dataset,
    held_out: xr.Dataset,
    interval: tuple[float, float] | None,
    window: int | None,
) -> xr.Dataset:
    """The calibration with the scores and error maps of its history, lazy if that is."""
    steps = {"step": raw.indexes["step"].get_indexer(calibration.indexes["step"])}
    tables = [lazy_scores(ds, "step", interval).isel(steps) for ds in (raw, held_out)]
    scores = {
        _PREFIX + str(name): xr.Variable.concat([t[name].variable for t in tables], "model")
        for name in tables[0]
    }
    result = calibration.assign(scores).assign_coords(model=MODELS)
    result.attrs[_PREFIX + "evaluation"] = str(tables[1]["evaluation"].item())
    if "forecast" in raw and (raw.sizes.get("init", 1) > 1 or "x" in raw.coords or "x" in raw.dims):
        maps = residual_maps(held_out, window).isel(steps)
        placeless = [name for name in maps.coords if name in ("init", "valid_time", "evaluation")]
        result = result.assign(maps.drop_vars(placeless).data_vars)
    return result


def scores_in(calibration: xr.Dataset) -> xr.Dataset | None:
    """The held-out scores along `model` and `step`, if the calibration has them."""
    if "model" not in calibration.dims:
        return None
    names = {
        name: str(name).removeprefix(_PREFIX)
        for name, array in calibration.data_vars.items()
        if str(name).startswith(_PREFIX) and set(array.dims) == {"model", "step"}
    }
    scores = calibration[list(names)].rename(names).reset_coords(drop=True).compute()
    labels = [RAW, calibration.attrs[_PREFIX + "evaluation"]]
    return scores.assign_coords(evaluation=("model", labels))


def scores_table(scores: xr.Dataset) -> pd.DataFrame:
    """A row per model and step."""
    table = scores.to_dataframe(["model", "step"]).reset_index()
    return table[["model", "step", "evaluation", *scores.data_vars]]
