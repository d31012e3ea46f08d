"""Split forecasts or results into the lines of a figure: one per forecast, threshold and step."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xuncert import blocks
from xuncert.cube.kinds import is_calibration, kind_of
from xuncert.errors import InputError, LimitError
from xuncert.plot.labels import caption, forecast_label
from xuncert.verification.monte_carlo_samples import as_verifiable
from xuncert.verification.scorecard import with_threshold_relation
from xuncert.verification.scoring import relation_of

Forecasts = xr.Dataset | xr.DataArray | Mapping[str, Any]
"""A forecast, or the numbers of a diagram; or a dict of several, by name."""
MAX_LINES = 14


def forecasts_by_name(forecasts: Forecasts) -> dict[str, Any]:
    """The forecasts as a dict. One calibrated with `keep_original` gives raw and calibrated."""
    if isinstance(forecasts, Mapping) and not isinstance(forecasts, xr.Dataset):
        if not forecasts:
            raise InputError("There is nothing to draw. Pass forecasts, as in {'raw': ds}.")
        return {str(name): forecast for name, forecast in forecasts.items()}
    if is_calibration(forecasts):
        raise InputError(
            "This is a calibration, not a forecast. Pass history.uncert.calibrate("
            "keep_original=True), or map its bias with plot.local_bias()."
        )
    if isinstance(forecasts, xr.Dataset) and f"{kind_of(forecasts).variable}_raw" in forecasts:
        name = kind_of(forecasts).variable
        calibrated = forecasts.drop_vars(f"{name}_raw")
        raw = calibrated.assign({name: forecasts[f"{name}_raw"]})
        return {"raw": raw.drop_vars("evaluation", errors="ignore"), "calibrated": calibrated}
    return {"": forecasts}


def diagrams(
    forecasts: Forecasts, plan: Callable[[xr.Dataset], blocks.Plan[xr.Dataset]], *along: str
) -> dict[str, xr.Dataset]:
    """The numbers for each line. The forecasts share their passes over the data.

    Args:
        forecasts: Forecasts, or results that were computed from them already.
        plan: From a forecast to its numbers.
        along: The dims that a line runs along. Each entry of any other is a line of its own.
    """
    given = forecasts_by_name(forecasts)
    wanted = {name: as_verifiable(each) for name, each in given.items() if not is_result(each)}
    found = blocks.run(blocks.together(*map(plan, wanted.values())))
    for (name, ds), numbers in zip(wanted.items(), found, strict=True):
        given[name] = with_threshold_relation(numbers, relation_of(ds))
    return lines(given, *along)


def is_result(obj: Any) -> bool:
    """Whether this holds scores or the numbers of a diagram, and not a forecast."""
    return isinstance(obj, xr.Dataset) and "n_cases" in obj and kind_of(obj).variable not in obj


def lines(numbers: Mapping[str, xr.Dataset], *along: str) -> dict[str, xr.Dataset]:
    """A line for each entry of every dim but `along`, by its label in the legend."""
    found: dict[str, xr.Dataset] = {}
    for name, each in numbers.items():
        for label, line in _split(name, each, along):
            found[label] = line
            if len(found) > MAX_LINES:
                raise LimitError(
                    f"Over {MAX_LINES} lines cannot be told apart. Draw fewer forecasts, or "
                    "select thresholds or steps first with .sel()."
                )
    return found


def require(line: xr.Dataset, name: str, source: str) -> None:
    if name not in line.variables:
        raise InputError(f"These numbers have no {name}. Pass a forecast, or {source}.")


def _split(
    name: str, numbers: xr.Dataset, along: tuple[str, ...]
) -> Iterator[tuple[str, xr.Dataset]]:
    others = [dim for dim in numbers.dims if dim not in along]
    for index in np.ndindex(*(numbers.sizes[dim] for dim in others)):
        line = numbers.isel(dict(zip(others, index, strict=True)))
        label = ", ".join(filter(None, [name, *(caption(line, dim) for dim in others)]))
        yield forecast_label(label, line), line
