"""Keep what totals need in a saved calibration: the dependence, and the fit of one kind of total.

These variables are optional, so the calibration's format is the same with and without them.
"""

import hashlib

import numpy as np
import xarray as xr

from xuncert.cube.align import take_along
from xuncert.cube.matching import label_positions
from xuncert.errors import CalibrationError
from xuncert.totals.definition import Total
from xuncert.totals.dependence import Dependence
from xuncert.totals.field import Correlation
from xuncert.totals.learning import Learnt

_WEIGHTS, _LENGTHS, _STEPS = "dependence_weight", "dependence_length", "dependence_between_steps"
_PATTERNS, _SHIFT, _SCALE, _SCORE = "dependence_patterns", "total_shift", "total_scale", "total_"


def store_dependence(calibration: xr.Dataset, dependence: Dependence) -> xr.Dataset:
    correlation = dependence.correlation
    own = label_positions(calibration["step"].variable, dependence.steps)
    assert own is not None
    attrs = {"aspect": correlation.aspect, "positions": dependence.kind, "blend": dependence.blend}
    attrs["long_name"] = "share of the errors' variance at each length; the first is white noise"
    variables = {
        _WEIGHTS: ("dependence_part", [correlation.nugget, *correlation.weights], attrs),
        _LENGTHS: ("dependence_part", [0.0, *correlation.lengths]),
        _STEPS: (("step", "dependence_step"), dependence.between_steps[np.ix_(own, own)]),
    }
    calibration = calibration.assign(variables)
    if (patterns := dependence.patterns) is None:
        return calibration
    patterns = take_along(patterns.drop_vars("pattern"), "step", own)
    places = {n: c.variable for n, c in patterns.coords.items() if n not in calibration.variables}
    places = {n: c for n, c in places.items() if n == "spatial_ref" or set(c.dims) - {"step"}}
    return calibration.assign_coords(places).assign({_PATTERNS: patterns.variable})


def restore_dependence(calibration: xr.Dataset) -> Dependence:
    if _WEIGHTS not in calibration:
        raise CalibrationError(
            "This calibration does not say how errors vary together. Pass the history itself "
            "(--history), or a calibration that today's `xuncert fit` has saved."
        )
    attrs, kind = calibration[_WEIGHTS].attrs, calibration[_WEIGHTS].attrs["positions"]
    lengths, weights = (calibration[name].values[1:] for name in (_LENGTHS, _WEIGHTS))
    correlation = Correlation(lengths, weights, float(attrs["aspect"]), kind == "degrees")
    between = calibration[_STEPS].transpose("step", ...).values
    steps, patterns = calibration["step"].variable, calibration.get(_PATTERNS)
    return Dependence(correlation, kind, steps, between, float(attrs["blend"]), patterns)


def store_learnt(
    calibration: xr.Dataset, learnt: Learnt, total: Total, like: xr.DataArray
) -> xr.Dataset:
    dims, (shift, scale) = ("total_step", "total_zone"), learnt.correction
    variables = {_SHIFT: (dims, shift, {"total": _key(total, like)}), _SCALE: (dims, scale)}
    scores = {_SCORE + n: (dims[0], v.values, v.attrs) for n, v in learnt.scores.items()}
    return calibration.assign(variables).assign(scores)


def restore_learnt(calibration: xr.Dataset, total: Total, like: xr.DataArray) -> Learnt | None:
    """None unless the calibration was fitted for this very total."""
    if _SHIFT not in calibration or calibration[_SHIFT].attrs["total"] != _key(total, like):
        return None
    scores = {
        str(name).removeprefix(_SCORE): xr.Variable("step", score.values, score.attrs)
        for name, score in calibration.data_vars.items()
        if str(name).startswith(f"{_SCORE}heldout_")
    }
    return Learnt((calibration[_SHIFT].values, calibration[_SCALE].values), [], scores)


def _key(total: Total, like: xr.DataArray) -> str:
    """A hash of what is totalled, which does not depend on the order of the cells."""
    facts = [total.time, total.window, total.space, total.below, like["step"].values.tolist()]
    sizes = [] if total.threshold is None else [np.nansum(total.threshold)]
    if total.cells is not None:
        facts.append(total.cells.ids.tolist())
        sizes += list(total.weights.sum(axis=1, dtype=np.float64))
        coords = total.cells.coords
        sizes += [value for name in "xy" if name in coords for value in coords[name].values]
    text = repr([facts, [f"{size:.5g}" for size in sizes]])
    return hashlib.sha256(text.encode()).hexdigest()[:16]
