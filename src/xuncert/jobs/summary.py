"""A calibration and its held-out scores, in words and a small table."""

import numpy as np
import xarray as xr

from xuncert.cube.bounds import Bounds, carried_bounds
from xuncert.cube.evaluation import HELD_OUT_IN_SPACE
from xuncert.jobs.evidence import MODELS, scores_in
from xuncert.jobs.outcome import Outcome

_SHOWN = ("coverage", "sharpness", "pinball")
_MOST_STEPS = 12


def add_calibration(outcome: Outcome, calibration: xr.Dataset) -> None:
    attrs = calibration.attrs
    outcome.facts["Method"] = f"{attrs['method']}, since {attrs['reason']}"
    outcome.facts["Fitted on"] = (
        f"{int(calibration['n_cases'].sum()):,} cases of {attrs['n_inits']} init(s)"
    )
    if (bounds := carried_bounds(calibration)) != Bounds():
        outcome.facts["Bounds"] = f"{bounds.lower:g} to {bounds.upper:g}"
    if "choice" in calibration and calibration.sizes["step"] <= _MOST_STEPS:
        for step, choice in calibration["choice"].to_series().items():
            outcome.facts[f"Step {step}"] = str(choice)
    if crossed := int(calibration.get("n_crossed", xr.DataArray(0)).sum()):
        outcome.notes.append(f"The quantiles of {crossed:,} fitted cases crossed, and were sorted.")
    scores = scores_in(calibration)
    if scores is None:
        cause = attrs.get("heldout_missing", "`xuncert fit` makes a calibration that has them.")
        outcome.notes.append(f"There are no held-out scores or error maps. {cause}")
    else:
        _add_scores(outcome, scores, attrs["n_inits"])


def _add_scores(outcome: Outcome, scores: xr.Dataset, inits: int) -> None:
    label = str(scores["evaluation"].values[-1])
    pooled = scores[list(_SHOWN)].weighted(scores["n_cases"]).mean("step")
    rows = [["step", *(f"{name}\n{model}" for name in _SHOWN for model in MODELS)]]
    if 1 < scores.sizes["step"] <= _MOST_STEPS:
        rows += [_row(str(step), scores.sel(step=step)) for step in scores.indexes["step"]]
    nominal = scores["coverage"].attrs["nominal_coverage"]
    title = f"Scores, {label}, over {inits} init(s); {100 * nominal:.3g}% intervals"
    outcome.tables[title] = [*rows, _row("all", pooled)]
    if label == HELD_OUT_IN_SPACE:
        outcome.notes.append(
            "With one init, cells were held out in blocks on the map. That is no evidence about "
            "another date, whose errors will differ."
        )
    raw, calibrated = pooled["pinball"].values
    if calibrated >= raw:
        outcome.notes.append("On held-out cases, calibration did not lower the pinball loss.")


def _row(label: str, scores: xr.Dataset) -> list[str]:
    return [label, *(figure(value) for name in _SHOWN for value in scores[name].values)]


def figure(value: float) -> str:
    """Three decimals, or three digits where that says more."""
    if not np.isfinite(value):
        return "-"
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"
