"""Give a forecast its `step` dim, and its `valid_time` and period where those can be known."""

from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube import times
from xuncert.cube.distribution import TAILS, distribution_coords
from xuncert.cube.hints import Hints
from xuncert.cube.intake.forecast_periods import with_period
from xuncert.cube.intake.period_edges import with_dates
from xuncert.cube.times import label_text, label_type, labels_text, parse_labels, unit_of
from xuncert.errors import InputError, OptionError
from xuncert.typing import Array

NO_LEAD = "no_lead"
"""In the encoding of `step`: the input stated no lead, so its one step got the label 1."""
_PER_CASE = (
    *("forecast", "forecast_raw", "observed", "probability", "probability_raw", "event"),
    *("exceedance", "extrapolated", "valid_time", *TAILS),
)


def with_steps(ds: xr.Dataset, main: str, hints: Hints) -> xr.Dataset:
    ds = without_time_dim(with_decoded_steps(ds))
    if "step" not in ds.variables[main].dims or "step" not in ds.variables:
        ds = _with_step_dim(ds, main)
    ds = with_dates(ds, hints)
    if hints.steps is not None:
        ds = _with_valid_time(ds)  # before the new labels hide the steps' lengths
        labels = relabel_steps(ds["step"].values, hints.steps)
        ds = ds if labels is None else ds.assign_coords(step=labels)
    for dim in ("init", "step"):
        if dim in ds.dims and dim in ds.variables:
            times.check_distinct(ds.variables[dim], dim)
    return with_period(_with_valid_time(with_step_unit(ds, hints)), main, hints)


def with_decoded_steps(ds: xr.Dataset) -> xr.Dataset:
    """Decode steps to durations, if CF or xarray stored durations as numbers."""
    step = ds.variables.get("step")
    if step is None or unit_of(step) is None or "units" not in step.attrs:
        return ds
    attrs = dict(step.attrs)
    is_period = attrs.get("standard_name") == "forecast_period" or unit_of(step) == "seconds"
    was_timedelta = "timedelta" in str(attrs.get("dtype"))
    if (durations := times.durations_of(step)) is None or not (is_period or was_timedelta):
        return ds
    kept = {key: value for key, value in attrs.items() if key not in ("units", "dtype")}
    return ds.assign_coords(step=(step.dims, durations, kept))


def with_step_unit(ds: xr.Dataset, hints: Hints) -> xr.Dataset:
    """Apply `step_unit=`: numbered steps get that unit, and durations become counts of it."""
    step = ds.variables.get("step")
    if hints.step_unit is None or step is None:
        return ds
    if step.dtype.kind == "m" and hints.step_unit in times.SECONDS:
        counts = step.values / np.timedelta64(times.SECONDS[hints.step_unit], "s")
        counts = counts.astype(np.int64) if (counts % 1 == 0).all() else counts
        return ds.assign_coords(step=(step.dims, counts, {"step_unit": hints.step_unit}))
    if label_type(step.values) != "numbers":
        return ds
    if unit_of(step) not in (None, hints.step_unit):
        raise OptionError(
            f"step_unit= says {hints.step_unit}, but the input counts its steps in "
            f"{unit_of(step)}. Leave it out, or relabel the steps with steps=."
        )
    return ds.assign_coords(step=ds["step"].assign_attrs(step_unit=hints.step_unit).variable)


def without_time_dim(ds: xr.Dataset) -> xr.Dataset:
    """Turn a `valid_time` dim into `init` if a single step is stated, and else into `step`."""
    if "valid_time" not in ds.dims:
        return ds
    valid, init, step = (ds.variables.get(name) for name in ("valid_time", "init", "step"))
    if "init" in ds.dims and ds.sizes["init"] == 1:
        return without_time_dim(ds.isel(init=0))
    if "init" in ds.dims and valid is not None and label_type(valid.values) == "dates":
        raise InputError(
            "The forecast has a dim of inits and one of dates, but no steps. Open a file per "
            "init, or pass dims='step=time' if the dates only count the steps."
        )
    if valid is not None:
        times.check_distinct(valid, "time")
    dim = "init" if step is not None and init is None else "step"
    ds = ds.drop_vars(dim, errors="ignore").swap_dims(valid_time=dim)
    if valid is None:
        return ds
    if label_type(valid.values) != "dates":  # years, or a count
        if dim == "init":
            return ds
        ds = ds.assign_coords(step=valid.values)
        return ds if times.are_years(valid.values) else ds.drop_vars("valid_time")
    if dim == "step" and init is not None and label_type(init.values) == "dates":
        return ds.assign_coords(step=np.asarray(valid.values - init.values, "m8[ns]"))
    if dim == "init" and step is not None and step.dtype.kind == "m" and valid.dtype.kind == "M":
        return ds.assign_coords(init=valid.values - step.values)
    return ds


def relabel_steps(labels: Array, steps: tuple[Any, ...] | dict[Any, Any]) -> Array | None:
    """Return the new labels that `steps=` gives. None if it changes nothing."""
    old = [label_text(label) for label in labels]
    if isinstance(steps, dict):
        new_of = dict(zip(map(label_text, parse_labels(tuple(steps))), steps.values(), strict=True))
        if new_of.keys().isdisjoint(old):
            return None
        if left := [text for text in old if text not in new_of]:
            raise OptionError(f"steps= gives no new label for the steps {labels_text(left)}.")
        return parse_labels(tuple(new_of[text] for text in old))
    new = parse_labels(steps)
    texts = [label_text(label) for label in new]
    if len(new) == len(old):
        return None if texts == old else new
    if set(old) <= set(texts) or set(texts) <= set(old):  # the hint is for another input
        return None
    raise OptionError(
        f"steps= gives {len(new)} labels, but there are {len(old)} steps: {labels_text(labels)}. "
        f"Give one for each, or pairs of an old and a new label, as in steps='{old[0]}=1'."
    )


def _with_step_dim(ds: xr.Dataset, main: str) -> xr.Dataset:
    step = ds.variables.get("step")
    if "step" in ds.variables[main].dims:
        return ds.assign_coords(step=np.arange(1, ds.sizes["step"] + 1))
    if step is not None and step.ndim and "step" not in ds.dims:
        if len(np.unique(step.values)) > 1:
            raise InputError(
                f"The step changes along {step.dims[0]}: {labels_text(step.values)}. Give the "
                "forecast an `init` and a `step` dim, for example with unstack()."
            )
        step = step[(0,) * step.ndim]
    if "step" in ds.dims:
        raise InputError(f"{main!r} lacks the `step` dim that other variables have. Drop those.")
    labels = xr.Variable("step", [1], encoding={NO_LEAD: True})
    labels = labels if step is None else step.set_dims("step")
    along = {
        name: variable.set_dims(("step", *variable.dims))
        for name, variable in ds.variables.items()
        if name in _PER_CASE or (variable.ndim and name in distribution_coords(ds))
    }
    coords = {name: along.pop(name) for name in list(along) if name in ds.coords}
    ds = ds.drop_vars(["step", *coords], errors="ignore")
    return ds.assign(along).assign_coords(coords | {"step": labels})


def _with_valid_time(ds: xr.Dataset) -> xr.Dataset:
    if "valid_time" in ds.variables:
        return ds
    step, init = ds.variables["step"], ds.variables.get("init")
    if label_type(step.values) == "dates":
        return ds.assign_coords(valid_time=("step", step.values))
    if init is None or not set(init.dims) <= {"init"}:
        return ds
    valid = times.valid_times(init, step)
    return ds if valid is None else ds.assign_coords(valid_time=valid)
