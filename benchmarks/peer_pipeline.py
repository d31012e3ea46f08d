"""What a capable user would write without xuncert: `python peer_pipeline.py FILE THRESHOLD OUT`.

It cross-validates a conformal calibration in memory, and writes the cube, the scores, the rasters
and a page of figures. It makes no QGIS styles, hotspots, tail weights or confidence bands.
"""

import base64
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import rioxarray  # noqa: F401
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri
from sklearn import metrics


def exceedance(q: np.ndarray, levels: np.ndarray, threshold: float) -> np.ndarray:
    z = ndtri(levels).astype(q.dtype)
    segment = ((q <= threshold).sum(-1, keepdims=True) - 1).clip(0, len(z) - 2)
    start, end = (np.take_along_axis(q, segment + k, -1) for k in (0, 1))
    return ndtr(-(z[segment] + (threshold - start) / (end - start) * np.diff(z)[segment]))[..., 0]


def cross_validated(q: np.ndarray, y: np.ndarray, levels: np.ndarray) -> np.ndarray:
    result, inits = np.empty_like(q), np.arange(len(q))
    for step in range(q.shape[1]):
        errors = np.ascontiguousarray(np.moveaxis(y[:, step, ..., None] - q[:, step], -1, 0))
        for fold in np.array_split(inits, 5):
            rest = np.setdiff1d(inits, fold)
            offsets = [np.nanquantile(e[rest], p) for e, p in zip(errors, levels, strict=True)]
            result[fold, step] = q[fold, step] + np.array(offsets, q.dtype)
    result.sort(axis=-1)
    return result


def scores(q: np.ndarray, y: np.ndarray, levels: np.ndarray, threshold: float) -> dict[str, float]:
    error = y[..., None] - q
    pinball = np.maximum(levels * error, (levels - 1) * error).mean()
    width, missed = q[..., -1] - q[..., 0], (-error[..., 0]).clip(0) + error[..., -1].clip(0)
    chance, event = exceedance(q, levels, threshold).ravel(), (y > threshold).ravel()
    return {
        "coverage": (missed == 0).mean(),
        "sharpness": width.mean(),
        "pinball": pinball,
        "interval_score": (width + 10 * missed).mean(),
        "mae": np.abs(error[..., 4]).mean(),
        "rmse": np.sqrt((error[..., 4] ** 2).mean()),
        "bias": -error[..., 4].mean(),
        "brier": ((chance - event) ** 2).mean(),
        "roc_auc": metrics.roc_auc_score(event, chance),
        **{f"below_{p:g}": (error[..., j] < 0).mean() for j, p in enumerate(levels)},
    }


def picture(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return f'<img src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'


def report(maps: xr.Dataset, table: pd.DataFrame) -> str:
    parts = [table.to_html()]
    for name in ("exceedance", "predictive_sd", "residual_sd", "residual_mean"):
        figure = Figure((11, 3.5), layout="constrained")
        for axes, step in zip(figure.subplots(1, 3), maps[name], strict=True):
            step.plot.imshow(ax=axes)
        parts.append(picture(figure))
    figure = Figure((11, 3.5), layout="constrained")
    first, second, third = figure.subplots(1, 3)
    table["coverage"].unstack(0).plot(ax=first)
    table["pinball"].unstack(0).plot(ax=second)
    table.filter(like="below_").groupby(level=0).mean().T.plot(ax=third)
    return "".join([*parts, picture(figure)])


def main(source: str, threshold: float, out: Path) -> None:
    out.mkdir()
    ds = xr.load_dataset(source, decode_coords="all")
    raw, y, levels = (
        ds["forecast"].values,
        ds["observed"].values,
        ds["quantile"].values.astype("f4"),
    )
    ds["forecast"] = ds["forecast"].copy(data=(q := cross_validated(raw, y, levels)))
    ds["exceedance"] = ds["observed"].dims, exceedance(q, levels, threshold)
    residual = ds["observed"] - ds["forecast"].sel(quantile=0.5, drop=True)
    ds["residual_sd"], ds["residual_mean"] = residual.std("init", ddof=1), residual.mean("init")
    ds["residual_rmse"] = np.sqrt((residual**2).mean("init"))
    ds.to_netcdf(out / "forecast.nc")
    rows = {
        (model, step): scores(values[:, step], y[:, step], levels, threshold)
        for model, values in {"raw": raw, "calibrated": q}.items()
        for step in range(q.shape[1])
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.to_csv(out / "scores.csv")
    maps = ds.drop_vars("observed").isel(init=-1)
    low, high = (maps["forecast"].isel(quantile=k, drop=True) for k in (0, -1))
    maps["predictive_sd"] = (high - low) / np.float32(2 * ndtri(0.9))
    maps["extrapolated"] = ((threshold < low) | (threshold > high)).astype("float32")
    for name, array in maps.transpose(..., "y", "x").items():
        for index, step in enumerate(array.transpose("step", ...)):
            step.rio.to_raster(out / f"{name}_{index}.tif", driver="COG", compress="deflate")
    (out / "report.html").write_text(report(maps, table))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
